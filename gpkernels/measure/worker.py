"""The entry point of the process that `process.call_in_subprocess` starts."""

import os
import pickle
import sys
import traceback
from pathlib import Path
from pkgutil import resolve_name

from gpkernels.errors import UsageError, summarize_error
from gpkernels.measure import launcher
from gpkernels.measure.process import WorkerError


def main(job_path: Path, result_path: Path) -> None:
    """Run the call that is pickled in `job_path`, pickle its result or exception to `result_path`, and exit."""
    launcher.stop_with_parent()
    try:
        function_path, arguments = pickle.loads(job_path.read_bytes())
        result = resolve_name(function_path)(*arguments)
    except UsageError as error:
        result = UsageError(str(error))
    except Exception as error:
        traceback.print_exc()
        result = WorkerError(summarize_error(error))
    result_path.write_bytes(pickle.dumps(result))
    sys.stdout.flush()
    os._exit(0)  # skips JAX's slow shutdown


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
