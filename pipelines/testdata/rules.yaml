collection: shop_{table}
include:
  mod-types: [INSERT, UPDATE]
exclude:
  tables: [Audit]
  columns: [Users.PasswordHash]
skip-ttl-deletes: true
rename:
  Logs.Lvl: level
ttl:
  - table: Logs
    column: level
    value: DEBUG
    lifetime: 1h
  - table: Users
    expiry-column: TrialEnds
    if-null: never
  - mod=DELETE:30d
