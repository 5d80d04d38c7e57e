
-- Locks these stripes, which are in ascending order, until the transaction ends. Gives the time.
CREATE OR REPLACE FUNCTION fencelock_lock(stripes int[]) RETURNS bigint LANGUAGE plpgsql SET lock_timeout = '2s' AS $$
BEGIN
  PERFORM pg_advisory_xact_lock(1718382443, stripe) FROM unnest(stripes) stripe;
  RETURN fencelock_now();
END $$;

-- The prefix's epoch record. A restore can add a second one, and then one with a token offset counts.
CREATE OR REPLACE FUNCTION fencelock_record(the_prefix text) RETURNS text LANGUAGE sql AS $$
  SELECT record FROM fencelock_epochs WHERE prefix = the_prefix ORDER BY record LIKE '% 0', record DESC LIMIT 1
$$;

-- Notes any loss of data, keeps the tokens up with the clock, and reads the prefix's epoch record.
-- Before that it replaces the record with `wanted`, if that is given and the record is `expected`.
CREATE OR REPLACE FUNCTION fencelock_epoch(the_prefix text, seen_token bigint, expected text, wanted text)
RETURNS TABLE (id text, lost_at bigint, stored text, last_token bigint, now bigint) LANGUAGE plpgsql AS $$
BEGIN
  IF current_setting('transaction_read_only')::boolean THEN RAISE read_only_sql_transaction; END IF;
  last_token := (SELECT last_value FROM fencelock_tokens);
  -- This holds up every batch for a moment. So if the tokens are merely behind the clock, one client does it.
  IF NOT EXISTS (SELECT FROM fencelock_marker WHERE server = fencelock_server() AND last_token >= greatest(since, seen_token))
     OR (last_token < fencelock_now() - 60000000 AND pg_try_advisory_xact_lock(1718382443, -3)) THEN
    PERFORM fencelock_lock(ARRAY(SELECT generate_series(0, 31)));
    IF NOT EXISTS (SELECT FROM fencelock_marker WHERE server = fencelock_server()) THEN
      DELETE FROM fencelock_marker;
      INSERT INTO fencelock_marker VALUES (fencelock_server(), fencelock_now());
    END IF;
    last_token := (SELECT setval('fencelock_tokens', greatest(last_value, seen_token, fencelock_now())) FROM fencelock_tokens);
  END IF;
  IF wanted IS NOT NULL THEN
    PERFORM fencelock_lock('{-2}');
    IF expected IS NOT DISTINCT FROM fencelock_record(the_prefix) THEN
      DELETE FROM fencelock_epochs WHERE prefix = the_prefix;
      INSERT INTO fencelock_epochs VALUES (the_prefix, wanted);
    END IF;
  END IF;
  RETURN QUERY SELECT server || '-' || since, since, fencelock_record(the_prefix),
    last_token, fencelock_now() FROM fencelock_marker WHERE server = fencelock_server() ORDER BY since DESC LIMIT 1;
END $$;

-- Undoes the transaction if the store is not as fencelock_epoch last showed it to the client,
-- or if the client may have stopped waiting for the reply.
CREATE OR REPLACE PROCEDURE fencelock_verify(the_prefix text, stored text, lost_at bigint, last_token bigint, deadline bigint)
LANGUAGE plpgsql AS $$
BEGIN
  IF current_setting('transaction_read_only')::boolean THEN RAISE read_only_sql_transaction; END IF;
  PERFORM FROM fencelock_epochs, fencelock_marker, fencelock_tokens WHERE prefix = the_prefix AND record = stored
    AND server = fencelock_server() AND since = lost_at AND last_value >= last_token AND fencelock_now() < deadline;
  IF NOT FOUND THEN RAISE 'fencelock will repeat a request that was late or out of date' USING ERRCODE = 'FL001'; END IF;
END $$;
