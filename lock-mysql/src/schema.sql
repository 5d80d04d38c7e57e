CREATE TABLE IF NOT EXISTS fencelock_claims (
  prefix     VARBINARY(64)   NOT NULL,
  name       VARBINARY(1024) NOT NULL,
  token      BIGINT          NOT NULL,
  id         BINARY(16)      NOT NULL,
  label      VARCHAR(255)    CHARACTER SET utf8mb4 NOT NULL,
  slots      BIGINT          NOT NULL,
  granted_at DATETIME(6),
  expires_at DATETIME(6)     NOT NULL,
  revoked    BOOLEAN         NOT NULL DEFAULT FALSE,
  PRIMARY KEY (id),
  UNIQUE KEY queue (prefix, name, token)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC;
CREATE TABLE IF NOT EXISTS fencelock_stamps (
  prefix     VARBINARY(64)   NOT NULL,
  name       VARBINARY(1024) NOT NULL,
  stamped_at DATETIME(6)     NOT NULL,
  expires_at DATETIME(6)     NOT NULL,
  PRIMARY KEY (prefix, name),
  KEY expiry (prefix, expires_at)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC;
CREATE TABLE IF NOT EXISTS fencelock_stripes (
  stripe SMALLINT NOT NULL PRIMARY KEY,
  token  BIGINT   NOT NULL DEFAULT 0
) ENGINE=InnoDB;
CREATE TABLE IF NOT EXISTS fencelock_marker (
  format     SMALLINT       NOT NULL PRIMARY KEY,
  server     VARBINARY(512) NOT NULL,
  since      BIGINT         NOT NULL,
  after_loss BOOLEAN        NOT NULL
) ENGINE=InnoDB;
