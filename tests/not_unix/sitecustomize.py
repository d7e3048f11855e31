"""On PYTHONPATH, this takes from noisepose what Windows lacks, in every process.

Libraries keep what they have, since their builds for Windows differ from those installed here.
"""

import builtins
import os
import re
import sys
import warnings
from types import SimpleNamespace

MODULES = {"fcntl", "grp", "posix", "pty", "pwd", "resource", "termios", "tty"}
NAMES = {
    "os": "fork getpgid getuid killpg mkfifo nice sched_getaffinity setsid statvfs sysconf uname",
    "signal": "SIGALRM SIGCHLD SIGHUP SIGKILL SIGPIPE SIGQUIT SIGSTOP SIGUSR1 alarm setitimer",
}
FORBIDDEN = re.compile(r'[<>:"|?*\\]|[. ]$|^(con|prn|aux|nul|com\d|lpt\d)(\.|$)', re.IGNORECASE)
plain_import = builtins.__import__


def poorer_import(name, globals=None, locals=None, fromlist=(), level=0):
    module = plain_import(name, globals, locals, fromlist, level)
    if level or not (globals or {}).get("__name__", "").startswith("noisepose"):
        return module
    if name in MODULES:
        raise ModuleNotFoundError(f"No module named {name!r}")
    if name in NAMES:
        lacking = NAMES[name].split()
        return SimpleNamespace(**{n: v for n, v in vars(module).items() if n not in lacking})
    return module


def check_name(path):
    if not isinstance(path, int) and FORBIDDEN.search(os.path.basename(os.fsdecode(path))):
        raise RuntimeError(f"Windows refuses the name of {path}")


def refuse(event, arguments):
    if event == "subprocess.Popen" and os.path.basename(arguments[0]) in ("sh", "bash"):
        if sys._getframe(3).f_globals["__name__"].startswith("noisepose"):
            raise RuntimeError("Windows has no shell")
    elif event == "os.mkdir" or (event == "open" and arguments[2] & os.O_CREAT):
        check_name(arguments[0])
    elif event == "os.rename":
        import psutil

        check_name(arguments[1])
        moved = tuple(os.path.abspath(path) + os.sep for path in arguments[:2])
        for file in (*psutil.Process().open_files(), *psutil.Process().memory_maps()):
            if (file.path + os.sep).startswith(moved):
                raise RuntimeError(f"Windows does not rename {file.path} while it is open")


builtins.__import__ = poorer_import
sys.addaudithook(refuse)
warnings.filterwarnings("error", category=EncodingWarning, module="noisepose")
