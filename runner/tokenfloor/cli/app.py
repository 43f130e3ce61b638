import sys
from pathlib import Path


def main() -> None:
    import argparse

    from tokenfloor.local.drive import resume_run, run_suite
    from tokenfloor.spec.config import load_config
    from tokenfloor.spec.suite import load_suite

    p = argparse.ArgumentParser()
    for a in ("verb", "what", "--id", "--workers"):
        p.add_argument(a)
    o = p.parse_known_args()[0]

    class W:
        interval_seconds = 5

        def show(self, s):
            pass

        def say(self, t):
            print(t, file=sys.stderr)

    c = load_config(None)
    if o.verb == "run":
        s = run_suite(load_suite(Path(o.what), c), c, o.id, int(o.workers), 0, W())
    else:
        s = resume_run(o.what, c, int(o.workers), None, W())
    print(s.model_dump_json())
    Path("/tmp/last.json").write_text(s.model_dump_json(indent=1))
    sys.exit(s.exit_status)
