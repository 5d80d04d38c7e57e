-- Deletes the claims with the tokens in ?2, and writes the rows in ?3. ?1 is the prefix.
DELETE FROM claims WHERE token IN (SELECT value FROM json_each(?2));
INSERT INTO claims
SELECT value->>'token', ?1, value->>'name', value->>'id', value->>'mode', value->>'label',
    value->>'expires_at', value->>'granted_at', value->>'revoked'
FROM json_each(?3) WHERE TRUE
ON CONFLICT (token) DO UPDATE
SET expires_at = excluded.expires_at, granted_at = excluded.granted_at, revoked = excluded.revoked;
UPDATE state SET last_token = ?4, uptime = ?5
