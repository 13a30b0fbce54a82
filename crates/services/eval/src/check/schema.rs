//! A JSON Schema in a check. A validator skips a keyword that it does not know, so one that is
//! misspelt would let every value pass.

use jsonschema::Validator;
use serde_json::Value;

/// The keywords that hold a schema, or a list of them.
const NESTING: &str = "additionalItems additionalProperties allOf anyOf contains contentSchema else \
    if items not oneOf prefixItems propertyNames then unevaluatedItems unevaluatedProperties";

/// Those that hold a schema under each name.
const NAMING: &str = "$defs definitions dependencies dependentSchemas patternProperties properties";

/// The rest, with the notes that OpenAPI adds.
const PLAIN: &str = "const contentEncoding contentMediaType default dependentRequired deprecated \
    description discriminator enum example examples exclusiveMaximum exclusiveMinimum externalDocs \
    format id maxContains maximum maxItems maxLength maxProperties minContains minimum minItems \
    minLength minProperties multipleOf nullable pattern readOnly required title type uniqueItems \
    writeOnly xml";

pub(super) fn schema(value: &Value) -> Result<Validator, String> {
    if let Some(key) = unknown_keyword(value) {
        return Err(format!(
            "`{key}` is no keyword of JSON Schema; a field goes under `properties`, and a note of \
             your own begins with `x-`"
        ));
    }
    let built = jsonschema::options().offline().should_validate_formats(true).build(value);
    built.map_err(|why| format!("not a JSON Schema: {why}"))
}

fn unknown_keyword(schema: &Value) -> Option<&str> {
    if let Value::Array(schemas) = schema {
        return schemas.iter().find_map(unknown_keyword);
    }
    schema.as_object()?.iter().find_map(|(key, value)| {
        let among = |keywords: &str| keywords.split(' ').any(|keyword| keyword == key);
        if among(NESTING) {
            unknown_keyword(value)
        } else if among(NAMING) {
            value.as_object()?.values().find_map(unknown_keyword)
        } else {
            (!among(PLAIN) && !key.starts_with('$') && !key.starts_with("x-")).then_some(&**key)
        }
    })
}
