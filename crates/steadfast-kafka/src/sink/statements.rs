//! The statements on the user's table. Each takes many entries at once, as the rows of `g`, and calls the table `t`.
//!
//! Only names and types are written into a statement, quoted. Every value is an argument.

use sqlx::{AssertSqlSafe, Executor};
use steadfast_store::Error;
use steadfast_store::internal::{Conn, Dialect, Row};

use super::cell::Cell;
use super::entry::Entry;
use super::table::{Column, Kind, Role, Table, quote};

/// A column that some entry gives.
struct Used<'a> {
    column: &'a Column,
    index: usize,
    /// `t."name"`.
    stored: String,
    /// `g.c1`.
    given: String,
    /// The test for whether an entry gives it, unless all do.
    is_given: Option<String>,
}

impl Used<'_> {
    fn given_or(&self, otherwise: &str) -> String {
        let given = &self.given;
        self.is_given
            .as_ref()
            .map_or(given.clone(), |test| format!("CASE WHEN {test} THEN {given} ELSE {otherwise} END"))
    }
}

pub(super) struct Statements<'a> {
    table: &'a Table,
    entries: &'a [&'a Entry<'a>],
    used: Vec<Used<'a>>,
}

fn list(items: impl Iterator<Item = String>, between: &str) -> String {
    items.collect::<Vec<_>>().join(between)
}

impl<'a> Statements<'a> {
    pub(super) fn new(table: &'a Table, entries: &'a [&'a Entry<'a>]) -> Self {
        let mut used = Vec::new();
        for (index, column) in table.columns.iter().enumerate() {
            let (givers, place) =
                (entries.iter().filter(|it| !matches!(it.cells[index], Cell::Absent)).count(), used.len() + 1);
            if givers > 0 {
                let is_given = (givers < entries.len()).then(|| format!("substr(g.mask, {place}, 1) = '1'"));
                used.push(Used {
                    column,
                    index,
                    stored: format!("t.{}", quote(&column.name)),
                    given: format!("g.c{place}"),
                    is_given,
                });
            }
        }
        Self { table, entries, used }
    }

    /// Inserts the first entry for each key that has no row. Sorting keeps two sinks from locking each other.
    ///
    /// Constraints are checked before conflicts, so a message that gives only part of an existing row needs `looking`.
    pub(super) async fn insert(&self, conn: &mut Conn<'_>, looking: bool) -> Result<u64, Error> {
        let (table, matches, order) = (&self.table.quoted, self.same_key(), self.key_order());
        let names = list(self.used.iter().map(|used| quote(&used.column.name)), ", ");
        let value = |used: &Used<'_>| {
            let otherwise = format!("({})", used.column.otherwise.as_deref().unwrap_or("NULL"));
            used.given_or(&self.either(&otherwise, &format!("CAST({otherwise} AS {})", used.column.cast_to)))
        };
        let (values, keys) =
            (list(self.used.iter().map(value), ", "), list(self.keys().map(|key| quote(&key.column.name)), ", "));
        let filter =
            if looking { format!("NOT EXISTS (SELECT 1 FROM {table} AS t WHERE {matches})") } else { "true".into() };
        let insert = self.either("INSERT OR ABORT", "INSERT");
        let sql = format!(
            "{insert} INTO {table} ({names}) SELECT {values} FROM steadfast_given AS g WHERE {filter}
             ORDER BY {order}, g.n ON CONFLICT ({keys}) DO NOTHING"
        );
        Ok(self.run(conn, sql).await?.0)
    }

    /// `n` and `turn` for all the entries of each key that has one which would change something. A turn of 0 comes
    /// first if some entry has no row.
    pub(super) async fn unsettled(&self, conn: &mut Conn<'_>) -> Result<Vec<Row>, Error> {
        let (differs, age, joined) = (self.differs(), self.age(), self.joined(""));
        let sql = format!(
            ", met AS MATERIALIZED (SELECT g.n, ({differs}) OR {age} > 0 AS unsettled, {names} FROM {joined})
             SELECT n, turn FROM (
                 SELECT n, row_number() OVER (PARTITION BY {aliases} ORDER BY n) AS turn,
                        count(*) FILTER (WHERE unsettled) OVER (PARTITION BY {aliases}) AS unsettled
                 FROM met WHERE EXISTS (SELECT 1 FROM met WHERE unsettled)) AS turns
             WHERE unsettled > 0
             UNION ALL SELECT 0, 0 WHERE (SELECT count(*) FROM met) < (SELECT count(*) FROM steadfast_given)
             ORDER BY turn, n",
            names = list(self.keys().enumerate().map(|(n, key)| format!("{} AS k{n}", key.stored)), ", "),
            aliases = list((0..self.keys().count()).map(|n| format!("k{n}")), ", "),
        );
        Ok(self.run(conn, sql).await?.1)
    }

    /// Locks each entry's row, and gives `n`, `differs`, `age`, and as JSON the row's `key`, the row as it is `stored`,
    /// and the row as the entry has `proposed`.
    pub(super) async fn compare(&self, conn: &mut Conn<'_>) -> Result<Vec<Row>, Error> {
        let (differs, age, joined) = (self.differs(), self.age(), self.joined("FOR UPDATE"));
        let stored = |column: &Column| format!("t.{}", quote(&column.name));
        let proposed = |(index, column): (usize, &'a Column)| {
            let used = self.used.iter().find(|used| used.index == index && column.role != Role::Key);
            (column, used.map_or(stored(column), |used| used.given_or(&used.stored)))
        };
        let compared = || self.table.columns.iter().enumerate().filter(|(_, column)| column.role != Role::Arrival);
        let sql = format!(
            "SELECT g.n, {differs} AS differs, {age} AS age, {} AS key, {} AS stored, {} AS proposed FROM {joined}",
            self.object(self.keys().map(|key| (key.column, key.stored.clone()))),
            self.object(compared().map(|(_, column)| (column, stored(column)))),
            self.object(compared().map(proposed)),
        );
        Ok(self.run(conn, sql).await?.1)
    }

    /// Overwrites each entry's row. No two may have one key.
    pub(super) async fn update(&self, conn: &mut Conn<'_>) -> Result<u64, Error> {
        let changed = self.used.iter().filter(|used| used.column.role != Role::Key);
        let changes =
            list(changed.map(|used| format!("{} = {}", quote(&used.column.name), used.given_or(&used.stored))), ", ");
        let (update, table, matches) = (self.either("UPDATE OR ABORT", "UPDATE"), &self.table.quoted, self.same_key());
        Ok(self
            .run(conn, format!("{update} {table} AS t SET {changes} FROM steadfast_given AS g WHERE {matches}"))
            .await?
            .0)
    }

    /// Deletes each entry's row, unless that is newer.
    pub(super) async fn delete(&self, conn: &mut Conn<'_>) -> Result<u64, Error> {
        let (table, key) = (&self.table.quoted, list(self.keys().map(|key| key.stored.clone()), ", "));
        let (joined, age) = (self.joined(""), self.age());
        Ok(self
            .run(conn, format!("DELETE FROM {table} AS t WHERE ({key}) IN (SELECT {key} FROM {joined} AND {age} >= 0)"))
            .await?
            .0)
    }

    fn either(&self, sqlite: &str, postgres: &str) -> String {
        if self.table.dialect == Dialect::Sqlite { sqlite } else { postgres }.into()
    }

    fn keys(&self) -> impl Iterator<Item = &Used<'a>> {
        self.used.iter().filter(|used| used.column.role == Role::Key)
    }

    fn same_key(&self) -> String {
        list(self.keys().map(|key| format!("{} = {}", key.stored, key.given)), " AND ")
    }

    fn key_order(&self) -> String {
        let collation =
            |key: &Used<'_>| self.either("", if key.column.kind == Kind::Text { " COLLATE \"C\"" } else { "" });
        list(self.keys().map(|key| key.given.clone() + &collation(key)), ", ")
    }

    /// Each entry with its row, found by the index whatever the planner believes of the table. It ends in a `WHERE`.
    fn joined(&self, lock: &str) -> String {
        let (table, matches, order) = (&self.table.quoted, self.same_key(), self.key_order());
        self.either(
            &format!("steadfast_given AS g CROSS JOIN {table} AS t WHERE {matches}"),
            &format!(
                "(SELECT * FROM steadfast_given AS g ORDER BY {order}) AS g,
                 LATERAL (SELECT * FROM {table} AS t WHERE {matches} LIMIT 1 {lock}) AS t WHERE true"
            ),
        )
    }

    fn differs(&self) -> String {
        let differs = |used: &Used<'_>| {
            let (stored, given, is_given) = (&used.stored, &used.given, used.is_given.as_deref().unwrap_or("true"));
            // Some types have no equality, and some ignore case.
            let seen = self.either(
                "",
                if matches!(used.column.kind, Kind::Json | Kind::Array | Kind::Other) { "to_jsonb" } else { "" },
            );
            format!("({is_given} AND {seen}({stored}) IS DISTINCT FROM {seen}({given}))")
        };
        let content = self.used.iter().filter(|used| used.column.role == Role::Content);
        list(content.map(differs).chain(["false".into()]), " OR ")
    }

    /// 1 if the entry is newer than its row, -1 if it is older, and otherwise 0.
    fn age(&self) -> String {
        let age =
            self.used.iter().find(|used| used.column.role == Role::Version).map(|Used { stored, given, .. }| {
                format!(
                    "CASE WHEN {given} > {stored} OR {stored} IS NULL THEN 1 WHEN {given} < {stored} THEN -1 ELSE 0 END"
                )
            });
        format!("CAST({} AS BIGINT)", age.as_deref().unwrap_or("0"))
    }

    fn object<'c>(&self, fields: impl Iterator<Item = (&'c Column, String)>) -> String {
        if self.table.dialect == Dialect::Postgres {
            let fields = list(fields.map(|(column, value)| format!("{value} AS {}", quote(&column.name))), ", ");
            return format!("(SELECT to_jsonb(fields.*) FROM (SELECT {fields}) AS fields)::text");
        }
        let field = |(column, value): (&Column, String)| {
            format!(
                "'{}', iif(typeof({value}) = 'blob', '\\x' || lower(hex({value})), {value})",
                column.name.replace('\'', "''")
            )
        };
        format!("json_object({})", list(fields.map(field), ", "))
    }

    /// Runs a statement after `WITH steadfast_given (n, mask, c1, c2, …)`. Gives the rows changed, and those returned.
    async fn run(&self, conn: &mut Conn<'_>, statement: String) -> Result<(u64, Vec<Row>), Error> {
        let changes = statement.starts_with(['I', 'U', 'D']);
        let mask = |entry: &Entry<'_>| {
            self.used
                .iter()
                .map(|used| if matches!(entry.cells[used.index], Cell::Absent) { '0' } else { '1' })
                .collect::<String>()
        };
        let places = || (1..).zip(&self.used);
        match *conn {
            #[cfg(feature = "sqlite")]
            Conn::Sqlite(ref mut it) => {
                let cell = |(place, used): (usize, &Used<'_>)| match used.column.kind {
                    Kind::Bytes => format!("unhex(substr(value ->> {place}, 3)) AS c{place}"),
                    Kind::Float => format!("(value ->> {place}) + 0.0 AS c{place}"),
                    _ => format!("value ->> {place} AS c{place}"),
                };
                let sql = format!(
                    "WITH steadfast_given AS MATERIALIZED (SELECT key + 1 AS n, value ->> 0 AS mask, {} FROM json_each($1)) {statement}",
                    list(places().map(cell), ", ")
                );
                let row = |entry: &&Entry<'_>| {
                    let cells = self.used.iter().map(|used| match &entry.cells[used.index] {
                        Cell::Number(number) => number.to_string(),
                        other => serde_json::json!(other.text()).to_string(),
                    });
                    format!("[\"{}\",{}]", mask(entry), list(cells, ","))
                };
                let query =
                    sqlx::query(AssertSqlSafe(sql)).bind(format!("[{}]", list(self.entries.iter().map(row), ",")));
                match changes {
                    true => Ok((it.execute(query).await?.rows_affected(), Vec::new())),
                    false => Ok((0, it.fetch_all(query).await?.into_iter().map(Row::Sqlite).collect())),
                }
            }
            #[cfg(feature = "postgres")]
            Conn::Postgres(ref mut it) => {
                let sql = format!(
                    "WITH steadfast_given AS (SELECT n, mask, {} FROM unnest($1::text[], {}) WITH ORDINALITY AS cells (mask, {}, n)) {statement}",
                    list(
                        places().map(|(place, used)| format!("CAST(c{place} AS {}) AS c{place}", used.column.cast_to)),
                        ", "
                    ),
                    list(places().map(|(place, _)| format!("${}::text[]", place + 1)), ", "),
                    list(places().map(|(place, _)| format!("c{place}")), ", "),
                );
                let mixed = self.used.iter().any(|used| used.is_given.is_some());
                let masks: Vec<_> = self.entries.iter().filter(|_| mixed).map(|entry| mask(entry)).collect();
                let cells = |used: &Used<'_>| {
                    self.entries.iter().map(|entry| entry.cells[used.index].text()).collect::<Vec<_>>()
                };
                let query = self
                    .used
                    .iter()
                    .fold(sqlx::query(AssertSqlSafe(sql)).bind(masks), |query, used| query.bind(cells(used)));
                match changes {
                    true => Ok((it.execute(query).await?.rows_affected(), Vec::new())),
                    false => Ok((0, it.fetch_all(query).await?.into_iter().map(Row::Postgres).collect())),
                }
            }
            #[allow(unreachable_patterns)]
            _ => Err(super::no_such_database().into()),
        }
    }
}
