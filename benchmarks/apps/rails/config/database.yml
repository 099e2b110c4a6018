production: {adapter: sqlite3, database: ":memory:"}
