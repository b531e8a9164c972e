"""Measurements that need a process of their own. Each module has a `main` that returns JSON."""

import json

from tests.support import run_python


def probe(name, **environment):
    code = f"import json; from tests.probes.{name} import main; print(json.dumps(main()))"
    return json.loads(run_python(code, **environment))
