collection: shop_{table}
include:                       # a list that is left out includes everything
  mod-types: [INSERT, UPDATE]
exclude:                       # both take tables, mod-types and columns
  tables: [Audit]
  columns: [Users.PasswordHash]
skip-ttl-deletes: true         # deletes by Spanner's own row deletion policies
rename:
  Logs.Lvl: level
ttl:
  - {table: Logs, column: level, value: DEBUG, lifetime: 1h}
  - {table: Sessions, mod-type: INSERT, expiry-column: EndsAt, if-null: 1d}
  - table=Orders:30d
