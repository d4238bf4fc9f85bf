//! The OpenAPI document. Its schemas come from the messages' own types and its words from the comments of
//! `admin.proto`, so there is nothing to keep in step.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::call::Verb;

pub struct Document {
    generator: SchemaGenerator,
    paths: Map<String, Value>,
}

/// The body of a successful answer.
pub struct Content(Value);

impl Content {
    pub fn of<R: JsonSchema>(document: &mut Document, content_type: &str) -> Content {
        Content(json!({ content_type: { "schema": document.generator.subschema_for::<R>() } }))
    }

    pub fn opaque(content_type: &str) -> Content {
        Content(json!({ content_type: {} }))
    }
}

impl Default for Document {
    fn default() -> Document {
        let settings = SchemaSettings::draft2020_12().with(|settings| {
            settings.definitions_path = "/components/schemas".into();
        });
        Document { generator: settings.into_generator(), paths: Map::new() }
    }
}

impl Document {
    pub fn add<Q: JsonSchema>(&mut self, name: &str, verb: Verb, path: &str, Content(content): Content) {
        let request = Q::json_schema(&mut self.generator);
        let fields = request.get("properties").and_then(Value::as_object).into_iter().flatten();
        let mut parameters: Vec<Value> =
            fields.filter_map(|(field, schema)| parameter(verb, path, field, schema)).collect();
        if verb != Verb::Get {
            parameters.push(json!({ "$ref": "#/components/parameters/IdempotencyKey" }));
        }
        let comment =
            sched_proto::ADMIN_CALLS.iter().find(|(call, _)| *call == name).map(|(_, comment)| *comment);
        let group = path.split(['/', '.']).nth(3).unwrap_or_default();
        let mut operation = json!({
            "operationId": if group == "bulk" { format!("{name}InBulk") } else { name.into() },
            "summary": comment.unwrap_or("Gives all that the list has, as a file. `limit` bounds the whole."),
            "tags": [group],
            "parameters": parameters,
            "responses": {
                "200": { "description": "Done.", "content": content },
                "default": { "$ref": "#/components/responses/Failure" },
            },
        });
        if verb == Verb::Post {
            let mut content =
                json!({ "application/json": { "schema": self.generator.subschema_for::<Q>() } });
            if request.pointer("/properties/text").is_some() {
                content["application/yaml"] =
                    json!({ "schema": { "type": "string", "description": "A job file." } });
            }
            operation["requestBody"] = json!({ "content": content });
        }
        let method = match verb {
            Verb::Get => "get",
            Verb::Post => "post",
            Verb::Delete => "delete",
        };
        self.paths.entry(path).or_insert(json!({}))[method] = operation;
    }

    pub fn finish(mut self) -> Value {
        let error = json!({
            "type": "object",
            "required": ["error"],
            "properties": { "error": self.generator.subschema_for::<sched_proto::Error>() },
        });
        json!({
            "openapi": "3.1.0",
            "info": {
                "title": "schedd",
                "version": env!("CARGO_PKG_VERSION"),
                "description": "Any node answers any request. A field of a POST body may be given in the query instead.",
            },
            "security": [{ "token": [] }],
            "paths": self.paths,
            "components": {
                "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
                "parameters": { "IdempotencyKey": {
                    "name": "Idempotency-Key",
                    "in": "header",
                    "description": "For ten minutes, the same token and key get the first reply and change nothing more.",
                    "schema": { "type": "string", "maxLength": 200 },
                } },
                "responses": { "Failure": {
                    "description": "Only the code `outcome_unknown` may have changed anything.",
                    "content": { "application/json": { "schema": error } },
                } },
                "schemas": self.generator.take_definitions(true),
            },
        })
    }
}

/// A field of a request as a parameter, unless it belongs in the body.
fn parameter(verb: Verb, path: &str, field: &str, schema: &Value) -> Option<Value> {
    let mut schema = schema.as_object()?.clone();
    let description = schema.remove("description").unwrap_or(json!(""));
    schema.remove("default");
    if path.contains(&format!("{{{field}}}")) {
        return Some(
            json!({ "name": field, "in": "path", "required": true, "description": description, "schema": schema }),
        );
    }
    (verb != Verb::Post)
        .then(|| json!({ "name": field, "in": "query", "description": description, "schema": schema }))
}
