import json

from pydantic.json_schema import GenerateJsonSchema

from gateway.config import Config


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False  # a title would only repeat the key


def schema() -> None:
    """Print the config file's JSON Schema, for editors."""
    generated = Config.model_json_schema(schema_generator=_Untitled)
    dialect = {"$schema": _Untitled.schema_dialect}
    print(json.dumps(dialect | generated | {"title": "warmgate"}, indent=2))
