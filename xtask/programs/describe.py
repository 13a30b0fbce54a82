"""`api FILE` validates an OpenAPI document, and `yaml FILE` prints YAML as JSON."""

import json
import sys
from pathlib import Path

import yaml
from openapi_spec_validator import OpenAPIV31SpecValidator

text = Path(sys.argv[2]).read_text()
if sys.argv[1] == "api":
    OpenAPIV31SpecValidator(json.loads(text)).validate()
else:
    json.dump(list(yaml.safe_load_all(text)), sys.stdout, default=str)
