//! The user's table, as the database describes it now and as the settings map it.

use serde_json::json;
use steadfast_store::internal::{Conn, Dialect, Row, Sql};
use steadfast_store::{Error, args, sql};

use super::fields::Taken;
use super::settings::{Reading, SinkSettings, Source};
use crate::consumer::BoxError;

const MAX_COLUMNS: usize = 400;

/// $1 is the name as it was written, then $2 and $3 are the same with a schema split off, and in lower case.
/// A cast to a character type with a length would cut a text short in silence, so the cast leaves the length out.
const COLUMNS: Sql = sql!([
    "SELECT '\"' || replace($1, '\"', '\"\"') || '\"' AS quoted, name, type AS kind, type AS cast_to, dflt_value AS otherwise
     FROM pragma_table_xinfo($1) WHERE hidden = 0 AND coalesce($2, $3) IS NOT NULL",
    "WITH RECURSIVE typed AS (
         SELECT attrelid, attnum, attname, atttypid AS type, atttypmod AS modifier, pg_get_expr(adbin, adrelid) AS otherwise
         FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
         WHERE attrelid = coalesce(to_regclass(quote_ident($1)), to_regclass($2), to_regclass($3))
           AND attnum > 0 AND NOT attisdropped AND attgenerated = '' AND attidentity <> 'a'
         UNION ALL
         SELECT attrelid, attnum, attname, typbasetype, typtypmod, coalesce(otherwise, typdefault)
         FROM typed JOIN pg_type ON oid = type WHERE typtype = 'd')
     SELECT attrelid::regclass::text AS quoted, attname::text AS name, typname::text AS kind, otherwise,
            format_type(type, CASE WHEN typname !~ '^_?(varchar|bpchar|bit|varbit)$' THEN modifier ELSE -1 END) AS cast_to
     FROM typed JOIN pg_type ON oid = type WHERE typtype <> 'd' ORDER BY attnum"
]);

/// The columns of each index that `ON CONFLICT` can use, as JSON.
const UNIQUE_INDEXES: Sql = sql!([
    "SELECT (SELECT json_group_array(name) FROM pragma_index_info(list.name)) AS names
     FROM pragma_index_list($1) AS list WHERE \"unique\" AND NOT partial
     UNION ALL SELECT json_group_array(name) FROM pragma_table_info($1) WHERE pk > 0",
    "SELECT (SELECT coalesce(json_agg(attname), '[]')::text FROM pg_attribute
             WHERE attrelid = indrelid AND attnum = ANY (indkey[0:indnkeyatts - 1])) AS names
     FROM pg_index WHERE indrelid = $1::regclass AND indisunique AND indimmediate AND indisvalid
       AND indpred IS NULL AND indexprs IS NULL"
]);

/// What a column holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Text,
    Integer,
    Float,
    Decimal,
    /// SQLite's `NUMERIC`, or no type: a number is kept as a 64-bit integer or a float.
    Numeric,
    Untyped,
    Boolean,
    Time,
    Date,
    Json,
    Bytes,
    Array,
    /// Whatever the database makes of a text: a UUID, an enum, an address.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Key,
    Version,
    Content,
    /// The record's timestamp. It differs each time that an event is sent, so it is written but never compared.
    Arrival,
}

pub(super) struct Column {
    pub(super) name: String,
    pub(super) kind: Kind,
    pub(super) cast_to: String,
    /// The expression of its default.
    pub(super) otherwise: Option<String>,
    pub(super) from: Source,
    pub(super) reading: Option<Reading>,
    pub(super) role: Role,
    /// SQLite turns any text that looks like a number into one, in a column of a type that it does not know.
    pub(super) converts_numbers: bool,
}

pub(super) struct Table {
    pub(super) dialect: Dialect,
    pub(super) name: String,
    pub(super) quoted: String,
    pub(super) columns: Vec<Column>,
    pub(super) taken: Taken,
}

pub(super) fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

impl Kind {
    fn of(dialect: Dialect, name: &str) -> Self {
        let name = name.to_lowercase();
        let has = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
        match (dialect, name.as_str()) {
            (_, "bool" | "boolean") => Self::Boolean,
            (_, "date") => Self::Date,
            (_, "json" | "jsonb") => Self::Json,
            (Dialect::Postgres, "text" | "varchar" | "bpchar") => Self::Text,
            (Dialect::Postgres, "int2" | "int4" | "int8") => Self::Integer,
            (Dialect::Postgres, "float4" | "float8") => Self::Float,
            (Dialect::Postgres, "numeric") => Self::Decimal,
            (Dialect::Postgres, "timestamp" | "timestamptz") => Self::Time,
            (Dialect::Postgres, "bytea") => Self::Bytes,
            (Dialect::Postgres, name) if name.starts_with('_') => Self::Array,
            (Dialect::Postgres, _) => Self::Other,
            (_, "" | "any") => Self::Untyped,
            _ if has(&["timestamp", "datetime"]) => Self::Time,
            _ if has(&["int"]) => Self::Integer,
            _ if has(&["char", "clob", "text"]) => Self::Text,
            _ if has(&["blob"]) => Self::Bytes,
            _ if has(&["real", "floa", "doub"]) => Self::Float,
            _ if has(&["numeric", "decimal"]) => Self::Numeric,
            _ => Self::Other,
        }
    }
}

impl Column {
    fn of(dialect: Dialect, row: &Row) -> Result<Self, Error> {
        let (name, kind) = (row.get("name")?, Kind::of(dialect, &row.get::<String>("kind")?));
        let (cast_to, otherwise) = (row.get("cast_to")?, row.text("otherwise")?);
        let converts_numbers = dialect == Dialect::Sqlite && matches!(kind, Kind::Other | Kind::Json);
        Ok(Self {
            name,
            kind,
            cast_to,
            otherwise,
            converts_numbers,
            from: Source::Field,
            reading: None,
            role: Role::Content,
        })
    }
}

/// The type to suggest for a column that is missing.
fn likely_type(name: &str, settings: &SinkSettings) -> &'static str {
    let is_time = ["time", "_at", "ts"].iter().any(|ending| name.to_lowercase().ends_with(ending));
    match settings.version_column.as_deref() == Some(name) {
        _ if is_time => "TIMESTAMPTZ",
        true => "BIGINT",
        false => "TEXT",
    }
}

impl Table {
    pub(super) async fn read(conn: &mut Conn<'_>, settings: &SinkSettings) -> Result<Self, BoxError> {
        let (dialect, name) = (conn.dialect(), settings.table.clone());
        let qualified = name.splitn(2, '.').map(quote).collect::<Vec<_>>().join(".");
        let rows = conn.run(COLUMNS, args![&name, &qualified, qualified.to_lowercase()]).await?;
        let Some(first) = rows.first() else {
            let keys = settings.key_columns.iter();
            let columns: String =
                keys.clone().map(|key| format!("{} {} NOT NULL, ", quote(key), likely_type(key, settings))).collect();
            let keys = keys.map(|key| quote(key)).collect::<Vec<_>>().join(", ");
            let table = if dialect == Dialect::Postgres { qualified } else { quote(&name) };
            return Err(format!(
                "there is no table {name:?}; create it, with your other columns too: CREATE TABLE {table} ({columns}PRIMARY KEY ({keys}))"
            )
            .into());
        };
        if rows.len() > MAX_COLUMNS {
            return Err(format!("the table {name:?} has over {MAX_COLUMNS} columns; write to a narrower one").into());
        }
        let columns = rows.iter().map(|row| Column::of(dialect, row)).collect::<Result<_, _>>()?;
        let mut table = Self { dialect, name, quoted: first.get("quoted")?, columns, taken: Taken::default() };
        table.map(settings)?;
        Ok(table)
    }

    fn map(&mut self, settings: &SinkSettings) -> Result<(), String> {
        for mapping in &settings.columns {
            let column = self.column(&mapping.column, settings)?;
            (column.from, column.reading) = (mapping.from.clone(), mapping.reading);
            column.role = if column.from == Source::Timestamp { Role::Arrival } else { Role::Content };
        }
        let keys = settings.key_columns.iter().map(|key| (key, Role::Key));
        for (name, role) in keys.chain(settings.version_column.iter().map(|version| (version, Role::Version))) {
            self.column(name, settings)?.role = role;
        }
        for column in &self.columns {
            match &column.from {
                Source::Field => self.taken.add(std::slice::from_ref(&column.name)),
                Source::Pointer(steps) => self.taken.add(steps),
                Source::Value => self.taken.add(&[]),
                _ => {}
            }
        }
        Ok(())
    }

    fn column(&mut self, name: &str, settings: &SinkSettings) -> Result<&mut Column, String> {
        let exact = self.columns.iter().any(|column| column.name == name);
        let found =
            self.columns.iter_mut().find(|it| if exact { it.name == name } else { it.name.eq_ignore_ascii_case(name) });
        found.ok_or_else(|| {
            let (table, column, kind) = (&self.quoted, quote(name), likely_type(name, settings));
            format!("the table has no column {name:?} that can be written; add it: ALTER TABLE {table} ADD COLUMN {column} {kind}")
        })
    }

    pub(super) async fn require_unique_key(&self, conn: &mut Conn<'_>) -> Result<(), BoxError> {
        let keys: Vec<_> = self.columns.iter().filter(|column| column.role == Role::Key).map(|key| &key.name).collect();
        let name = if self.dialect == Dialect::Postgres { &self.quoted } else { &self.name };
        for index in conn.run(UNIQUE_INDEXES, args![name]).await? {
            let names: Vec<serde_json::Value> = serde_json::from_str(&index.get::<String>("names")?)?;
            if names.len() == keys.len() && keys.iter().all(|key| names.contains(&json!(key))) {
                return Ok(());
            }
        }
        let (index, table) = (quote(&format!("{}_key", self.name)), &self.quoted);
        let keys = keys.iter().map(|key| quote(key)).collect::<Vec<_>>().join(", ");
        Err(format!("the table has no unique index on just its key_columns; add one: CREATE UNIQUE INDEX {index} ON {table} ({keys})").into())
    }
}
