-- Times are microseconds since 1970, on the server's clock.
CREATE TABLE IF NOT EXISTS fencelock_claims (
  id         uuid    NOT NULL,
  token      bigint  NOT NULL,
  slots      bigint  NOT NULL,
  client     bigint  NOT NULL,
  expires_at bigint  NOT NULL,
  granted_at bigint,
  revoked    boolean NOT NULL DEFAULT false,
  prefix     text COLLATE "C" NOT NULL,
  name       bytea   NOT NULL,
  label      bytea   NOT NULL,
  PRIMARY KEY (id, expires_at)
);
CREATE INDEX IF NOT EXISTS fencelock_holders ON fencelock_claims (prefix, name, expires_at) WHERE granted_at IS NOT NULL;
CREATE INDEX IF NOT EXISTS fencelock_waiters ON fencelock_claims (prefix, name, expires_at) WHERE granted_at IS NULL;
CREATE INDEX IF NOT EXISTS fencelock_queue ON fencelock_claims (prefix, name, token) WHERE granted_at IS NULL;
CREATE SEQUENCE IF NOT EXISTS fencelock_tokens;
CREATE TABLE IF NOT EXISTS fencelock_stamps (
  prefix     text COLLATE "C" NOT NULL,
  name       bytea  NOT NULL,
  stamped_at bigint NOT NULL,
  expires_at bigint NOT NULL,
  PRIMARY KEY (prefix, name)
);
-- It has no unique key, so that a restore can add its rows to those of a running client.
CREATE TABLE IF NOT EXISTS fencelock_epochs (prefix text COLLATE "C" NOT NULL, record text NOT NULL);
ALTER TABLE fencelock_epochs REPLICA IDENTITY FULL;
CREATE INDEX IF NOT EXISTS fencelock_prefixes ON fencelock_epochs (prefix);

CREATE OR REPLACE FUNCTION fencelock_now() RETURNS bigint LANGUAGE sql
AS $$ SELECT (date_part('epoch', clock_timestamp()) * 1000000)::bigint $$;

-- A restart, a promotion, TRUNCATE and a restored dump each change this.
CREATE OR REPLACE FUNCTION fencelock_server() RETURNS text LANGUAGE sql STABLE AS $$
  SELECT date_part('epoch', pg_postmaster_start_time())::bigint::text || '-' || pg_relation_filenode('fencelock_claims')::text
$$;

-- A crash or a promotion empties an unlogged table. A new database has lost nothing.
CREATE UNLOGGED TABLE IF NOT EXISTS fencelock_marker AS
SELECT fencelock_server() AS server, 0::bigint AS since WHERE NOT EXISTS (SELECT FROM fencelock_epochs);

-- A DELETE by anyone but a client is a loss of data too.
CREATE OR REPLACE FUNCTION fencelock_note_loss() RETURNS trigger LANGUAGE plpgsql
AS $$ BEGIN EXECUTE format('DELETE FROM %I.fencelock_marker', TG_TABLE_SCHEMA); RETURN NULL; END $$;
CREATE OR REPLACE TRIGGER fencelock_note_loss BEFORE DELETE ON fencelock_claims
WHEN (current_setting('fencelock.client', true) IS DISTINCT FROM 'on') EXECUTE FUNCTION fencelock_note_loss();
-- A restored marker must not vouch for the claims that were restored with it.
CREATE OR REPLACE TRIGGER fencelock_note_loss AFTER INSERT ON fencelock_marker
WHEN (current_setting('fencelock.client', true) IS DISTINCT FROM 'on') EXECUTE FUNCTION fencelock_note_loss();
