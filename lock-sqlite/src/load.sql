-- Reads what a batch needs of its queues. ?1 is the prefix.
-- Without the casts, SQLite would plan the statement again for each new value of those parameters.
SELECT last_token, (
    SELECT json_group_array(json_array(token, name, id, mode, label, expires_at, granted_at, revoked))
    FROM claims WHERE token IN (
        -- The first ?3 claims of each name in ?2.
        SELECT front.token FROM json_each(?2) AS wanted CROSS JOIN claims AS front
        WHERE front.token IN (
            SELECT token FROM claims WHERE prefix = CAST(?1 AS TEXT) AND name = wanted.value
            ORDER BY token LIMIT CAST(?3 AS INTEGER))
        UNION ALL
        -- The last claim of each, which a new one joins behind.
        SELECT (SELECT max(token) FROM claims WHERE prefix = CAST(?1 AS TEXT) AND name = wanted.value)
        FROM json_each(?2) AS wanted
        UNION ALL
        -- The claims whose ids are in ?4, wherever they stand.
        SELECT token FROM claims INDEXED BY claims_by_id
        WHERE id IN (SELECT value FROM json_each(?4)) AND prefix = CAST(?1 AS TEXT)
        UNION ALL
        -- For each name in ?5, one other claim with slots that is alive at the time ?6.
        SELECT (
            SELECT token FROM claims
            WHERE prefix = CAST(?1 AS TEXT) AND name = wanted.value AND mode > 0
                AND expires_at > CAST(?6 AS INTEGER) AND id NOT IN (SELECT value FROM json_each(?4))
            ORDER BY token DESC LIMIT 1)
        FROM json_each(?5) AS wanted))
FROM state
