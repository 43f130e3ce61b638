"""A worker process. `tokenfloor run` starts these, and `tokenfloor worker` becomes one."""

import gc
import signal

# Ctrl-C reaches the whole process group. Until the worker is ready to drain, it is the parent's to handle.
signal.signal(signal.SIGINT, signal.SIG_IGN)
signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])  # the parent blocked it while Python started

gc.disable()  # imports make many objects and little garbage; main() turns it on again

from tokenfloor_workers.process.main import main  # noqa: E402

main()
