
-- While a snapshot is open, deleted rows stay in the indexes. So each lookup below starts at the
-- present time or at a holder's token, and passes few of them. It also has an ORDER BY that only
-- its own index can give, which makes its plan the same for a table of any size.

-- Whether a claim of this mode can be granted beside so many holders of the mode `held_as`.
CREATE OR REPLACE FUNCTION fencelock_admits(holders bigint, held_as bigint, mode bigint) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$ SELECT holders = 0 OR (mode = held_as AND (mode < 0 OR holders < mode)) $$;

-- Grants the waiters that the holders admit, and notifies the clients of those that are not in
-- `answered`. `last_granted` is the token of any claim that has held the name, if one is known.
-- A caller without the name's stripe gives NULL for `answered`. If a grant is due, it gets NULL for `holders`.
CREATE OR REPLACE FUNCTION fencelock_grant(the_prefix text, the_name bytea, now bigint, answered uuid[], INOUT last_granted bigint,
  OUT holders bigint, OUT held_as bigint, OUT next_expiry bigint, OUT has_waiters boolean, OUT granted uuid[])
LANGUAGE plpgsql AS $$
DECLARE waiter record; waiter_expiry bigint;
BEGIN
  SELECT count(*), min(slots), greatest(max(token), last_granted), min(expires_at),
    (SELECT expires_at FROM fencelock_claims WHERE prefix = the_prefix AND name = the_name
       AND granted_at IS NULL AND expires_at > now ORDER BY expires_at LIMIT 1)
  INTO holders, held_as, last_granted, next_expiry, waiter_expiry
  FROM (SELECT slots, token, expires_at FROM fencelock_claims WHERE prefix = the_prefix AND name = the_name
          AND granted_at IS NOT NULL AND expires_at > now ORDER BY expires_at) holder;
  next_expiry := least(next_expiry, waiter_expiry);
  has_waiters := waiter_expiry IS NOT NULL;
  IF NOT has_waiters OR NOT fencelock_admits(holders, held_as, held_as) THEN RETURN; END IF;
  IF last_granted IS NULL THEN
    last_granted := (SELECT min(token) - 1 FROM (SELECT token FROM fencelock_claims WHERE prefix = the_prefix
      AND name = the_name AND granted_at IS NULL AND expires_at > now ORDER BY expires_at) waiting);
  END IF;
  FOR waiter IN SELECT ctid, id, token, slots, client FROM fencelock_claims WHERE prefix = the_prefix AND name = the_name
    AND granted_at IS NULL AND token > last_granted AND expires_at > now ORDER BY token
  LOOP
    IF NOT fencelock_admits(holders, held_as, waiter.slots) THEN RETURN; END IF;
    IF answered IS NULL THEN holders := NULL; RETURN; END IF;
    UPDATE fencelock_claims SET granted_at = now WHERE ctid = waiter.ctid;
    IF waiter.id <> ALL (answered) THEN PERFORM pg_notify('fencelock_' || waiter.client, waiter.id::text); END IF;
    holders := holders + 1; held_as := waiter.slots; last_granted := waiter.token; granted := granted || waiter.id;
  END LOOP;
  has_waiters := false;
END $$;

-- Withdraws the claims in `leaving`, and then carries out one operation for each of `ids`: join, try,
-- check, renew or revoke. Both lists are sorted by name, and `names` has each name only at its
-- first operation. The answers have commas between them.
CREATE OR REPLACE FUNCTION fencelock_apply(the_prefix text, the_client bigint, the_label bytea, lease bigint, polls boolean,
  stripes int[], leaving uuid[], kinds text[], names bytea[], ids uuid[], modes bigint[], must_lock boolean DEFAULT false)
RETURNS text LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET jit = off SET enable_sort = off SET enable_memoize = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off AS $$
DECLARE
  -- Most checks change nothing. They take no stripe, so that polls never hold up a release.
  only_reads boolean := NOT must_lock AND leaving = '{}' AND kinds <@ '{check}';
  now bigint;
  withdrawals text[] := array_fill('gone'::text, ARRAY[cardinality(leaving)]);
  answers text[] := array_fill('gone'::text, ARRAY[cardinality(ids)]);
  -- The token and the time of grant of each new claim, by its place in the arguments.
  tokens bigint[] := array_fill(NULL::bigint, ARRAY[cardinality(ids)]);
  grants bigint[] := tokens;
  op record;
  -- What is known of the current name. `holders` is NULL until its queue has been read.
  the_name bytea; holders bigint; held_as bigint; last_granted bigint; next_expiry bigint;
  has_waiters boolean; granted uuid[]; semaphore bigint; ahead bigint;
  -- The last claim in the queue, once a new one has needed it.
  last_id uuid; last_token bigint; last_mode bigint; predecessor bigint;
BEGIN
  IF current_setting('fencelock.is_warm', true) IS NULL AND kinds && '{join,try}' THEN PERFORM fencelock_warm_up(); END IF;
  now := CASE WHEN only_reads THEN fencelock_now() ELSE fencelock_lock(stripes) END;
  IF leaving <> '{}' THEN
    FOR op IN DELETE FROM fencelock_claims gone USING unnest(leaving) WITH ORDINALITY given (id, place),
        LATERAL (SELECT ctid FROM fencelock_claims WHERE id = given.id AND expires_at > now ORDER BY expires_at LIMIT 1) own (tid)
      WHERE gone.ctid = own.tid
      RETURNING place, revoked, name, CASE WHEN granted_at IS NOT NULL THEN token END AS held_token,
        (SELECT true FROM fencelock_claims WHERE prefix = the_prefix AND name = gone.name
           AND granted_at IS NULL AND expires_at > now ORDER BY expires_at DESC LIMIT 1) AS is_wanted
    LOOP
      withdrawals[op.place] := CASE WHEN op.revoked THEN 'revoked' ELSE 'withdrawn' END;
      IF op.is_wanted AND op.name IS DISTINCT FROM the_name THEN
        the_name := op.name;
        PERFORM fencelock_grant(the_prefix, the_name, now, ids, op.held_token);
      END IF;
    END LOOP;
    IF ids = '{}' THEN RETURN array_to_string(withdrawals, ','); END IF;
  END IF;
  IF kinds[1] = 'renew' THEN
    UPDATE fencelock_claims SET expires_at = now + lease WHERE ctid = ANY (ARRAY(
      SELECT ctid FROM fencelock_claims WHERE id = ANY (ids) AND expires_at > now AND NOT revoked ORDER BY id));
  END IF;

  -- This one query finds the names that are free, and the rows of the other claims.
  FOR op IN SELECT given.*, queue.*, own.* FROM unnest(kinds, names, ids, modes) WITH ORDINALITY given (kind, name, id, mode, place)
    CROSS JOIN LATERAL (SELECT kind IN ('join', 'try') AS joins, kind IN ('join', 'try') AND given.name IS NOT NULL AND coalesce(
      (SELECT false FROM fencelock_claims WHERE prefix = the_prefix AND name = given.name
         AND granted_at IS NOT NULL AND expires_at > now ORDER BY expires_at DESC LIMIT 1),
      (SELECT false FROM fencelock_claims WHERE prefix = the_prefix AND name = given.name
         AND granted_at IS NULL AND expires_at > now ORDER BY expires_at DESC LIMIT 1), true) AS is_free OFFSET 0) queue
    LEFT JOIN LATERAL (SELECT token, expires_at, granted_at IS NOT NULL AS is_held, revoked FROM fencelock_claims
      WHERE NOT is_free AND id = given.id AND expires_at > now ORDER BY expires_at LIMIT 1) own ON true
    ORDER BY place
  LOOP
    IF op.name IS NOT NULL THEN
      the_name := op.name; holders := CASE WHEN op.is_free THEN 0 END;
      has_waiters := false; semaphore := NULL; ahead := NULL; next_expiry := NULL; last_id := NULL;
    END IF;
    IF holders IS NULL AND coalesce(NOT op.is_held, op.joins) THEN
      SELECT * INTO last_granted, holders, held_as, next_expiry, has_waiters, granted
      FROM fencelock_grant(the_prefix, the_name, now, CASE WHEN NOT only_reads THEN ids END, NULL);
      IF holders IS NULL THEN
        RETURN fencelock_apply(the_prefix, the_client, the_label, lease, polls, stripes, leaving, kinds, names, ids, modes, true);
      END IF;
    END IF;
    IF op.token IS NULL THEN
      CONTINUE WHEN NOT op.joins;
      IF op.mode > 0 AND holders > 0 AND semaphore IS NULL THEN
        semaphore := CASE WHEN held_as > 0 THEN held_as ELSE (SELECT slots FROM fencelock_claims WHERE prefix = the_prefix
          AND name = the_name AND granted_at IS NULL AND expires_at > now AND slots > 0 ORDER BY expires_at LIMIT 1) END;
      END IF;
      IF op.mode > 0 AND op.mode <> semaphore THEN
        answers[op.place] := 'mismatch ' || semaphore; CONTINUE;
      ELSIF NOT has_waiters AND fencelock_admits(holders, held_as, op.mode) THEN
        op.is_held := true; grants[op.place] := now; holders := holders + 1; held_as := op.mode;
      ELSIF op.kind = 'try' THEN
        answers[op.place] := 'busy'; CONTINUE;
      ELSE
        IF last_id IS NULL AND has_waiters THEN
          SELECT id, token, slots INTO last_id, last_token, last_mode FROM fencelock_claims WHERE prefix = the_prefix AND name = the_name
            AND granted_at IS NULL AND token > last_granted AND expires_at > now ORDER BY token DESC LIMIT 1;
        ELSIF last_id IS NULL AND held_as = 0 THEN
          SELECT id, token, slots INTO last_id, last_token, last_mode FROM fencelock_claims WHERE prefix = the_prefix AND name = the_name
            AND granted_at IS NOT NULL AND expires_at > now ORDER BY expires_at DESC LIMIT 1;
        END IF;
        has_waiters := true;
      END IF;
      IF op.mode > 0 THEN semaphore := op.mode; END IF;
      op.token := nextval('fencelock_tokens'); op.expires_at := now + lease;
      tokens[op.place] := op.token; names[op.place] := the_name;
      -- The ids of one client share their first half.
      predecessor := CASE WHEN last_mode = 0 AND substr(uuid_send(last_id), 1, 8) = substr(uuid_send(op.id), 1, 8) THEN last_token END;
      last_id := op.id; last_token := op.token; last_mode := op.mode;
      IF predecessor IS NOT NULL THEN
        answers[op.place] := concat('behind ', lease / 1000, ' ', op.token, ' ', predecessor); CONTINUE;
      END IF;
    ELSIF op.id = ANY (granted) THEN
      op.is_held := true;
    END IF;

    IF op.is_held AND op.kind = 'revoke' THEN
      UPDATE fencelock_claims SET revoked = true WHERE ctid = (SELECT ctid FROM fencelock_claims
        WHERE id = op.id AND expires_at > now ORDER BY expires_at LIMIT 1)
      RETURNING pg_notify('fencelock_' || client, id::text) IS NOT NULL INTO op.revoked;
    END IF;
    IF op.revoked THEN
      answers[op.place] := 'revoked';
    ELSIF op.is_held THEN
      answers[op.place] := concat('held ', (op.expires_at - now) / 1000, ' ', op.token);
    ELSE
      -- A client that polls wants a rough count of the claims ahead, so only its first waiter counts them.
      IF polls AND ahead IS NULL THEN
        ahead := (SELECT count(*) FROM (SELECT FROM fencelock_claims WHERE prefix = the_prefix AND name = the_name AND granted_at IS NULL
          AND token > last_granted AND token < op.token AND expires_at > now ORDER BY token LIMIT 16) waiting);
      END IF;
      ahead := coalesce(ahead, 0) + 1;
      answers[op.place] := concat('waiting ', (op.expires_at - now) / 1000, ' ', ahead, ' ', (least(next_expiry, op.expires_at) - now) / 1000 + 1);
    END IF;
  END LOOP;

  IF array_remove(tokens, NULL) <> '{}' THEN
    INSERT INTO fencelock_claims SELECT id, token, mode, the_client, now + lease, granted_at, false, the_prefix, name, the_label
    FROM unnest(ids, tokens, modes, grants, names) added (id, token, mode, granted_at, name) WHERE token IS NOT NULL;
  END IF;
  RETURN array_to_string(withdrawals || answers, ',');
END $$;

-- A session's first batch plans its queries, which takes many times as long as running them. If it
-- held a stripe meanwhile, a crowd of new clients would time out behind each other. So it first passes
-- claims through a queue that no other session sees. Once set, the setting is never NULL again.
CREATE OR REPLACE FUNCTION fencelock_warm_up() RETURNS void LANGUAGE plpgsql AS $$
DECLARE ids uuid[] := ARRAY[gen_random_uuid(), gen_random_uuid(), gen_random_uuid()];
BEGIN
  PERFORM set_config('fencelock.is_warm', '', true);
  FOR place IN 1..3 LOOP
    PERFORM fencelock_apply('*', 0, '', 60000000, true, '{}', '{}', '{join}', '{x}', ids[place:place], '{0}');
  END LOOP;
  PERFORM fencelock_apply('*', 0, '', 0, true, '{}', ids[1:1], '{check}', '{x}', ids[2:2], '{0}');
  PERFORM fencelock_apply('*', 0, '', 0, true, '{}', ids[2:3], '{}', '{}', '{}', '{}');
END $$;
