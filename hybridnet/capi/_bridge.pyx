# cython: language_level=3
"""The half of libhybridnet that needs Python's symbols, which loader.c loads once they are there.

Nothing imports it: `hybridnet_bridge_start` initialises it, so that it can report a failure to
import the package. Python is never shut down, as a host may call until its very last moment.
"""

from libc.stddef cimport wchar_t
from libc.stdint cimport int64_t
from libc.stdio cimport snprintf
from libc.stdlib cimport atexit
from posix.types cimport pid_t
from posix.unistd cimport getpid

import importlib.util
import os
import sys

cdef extern from "Python.h" nogil:
    ctypedef struct PyStatus:
        const char *err_msg
    ctypedef struct PyPreConfig:
        int utf8_mode
    ctypedef struct PyConfig:
        int buffered_stdio, isolated, use_environment, user_site_directory
        wchar_t *program_name

    void PyPreConfig_InitIsolatedConfig(PyPreConfig *)
    void PyConfig_InitIsolatedConfig(PyConfig *)
    void PyConfig_Clear(PyConfig *)
    PyStatus PyConfig_SetBytesString(PyConfig *, wchar_t **, const char *)
    PyStatus Py_PreInitialize(const PyPreConfig *)
    PyStatus Py_InitializeFromConfig(const PyConfig *)
    bint PyStatus_Exception(PyStatus)
    bint is_running "Py_IsInitialized" ()
    bint holds_gil "PyGILState_Check" ()
    void *PyEval_SaveThread()
    void PyErr_Clear()

cdef extern from *:
    "PyMODINIT_FUNC PyInit__bridge(void);"
    void *PyInit__bridge()

cdef void *module  # It outlasts a host's unloading and reloading of the library.
cdef object call  # hybridnet.capi.calls.call
cdef pid_t starter  # The process, if it was this library that started its Python.
cdef Py_ssize_t modules_seen


cdef public int hybridnet_bridge_start(
    const char *program, const char *folder, char *error, size_t error_size
) noexcept nogil:
    """Start ``program`` unless the process has a Python, and import ``folder``'s package."""
    global module, starter
    cdef bint is_ours = not is_running()
    cdef PyStatus status
    if is_ours:
        status = start_python(program)
        if PyStatus_Exception(status):
            snprintf(error, error_size, "Cannot start %s: %s.", program, status.err_msg)
            return -1
        PyEval_SaveThread()
        starter = getpid()
    with gil:
        if module == NULL:
            module = PyInit__bridge()
        if module == NULL:
            PyErr_Clear()
            snprintf(error, error_size, "Cannot initialise hybridnet's C interface.")
            return -1
        return import_package(folder, is_ours, error, error_size)


cdef public int64_t hybridnet_bridge_call(
    const char *name, const int64_t *words, int count, char *error, size_t error_size
) noexcept nogil:
    if not is_running():
        snprintf(error, error_size, "The host has shut Python down.")
        return -1
    with gil:
        try:
            result = call(name.decode(), [words[i] for i in range(count)])
            keep_exit_handler_first()
            if not isinstance(result, str):
                return result
        except BaseException as exception:
            result = repr(exception)
        return fail(result, error, error_size)


cdef PyStatus start_python(const char *program) noexcept nogil:
    """The isolated configurations leave the locale, the signals and C's streams to the host."""
    cdef PyPreConfig early
    cdef PyConfig config
    PyPreConfig_InitIsolatedConfig(&early)
    early.utf8_mode = True  # A C program's locale is ASCII until it sets one.
    cdef PyStatus status = Py_PreInitialize(&early)
    if PyStatus_Exception(status):
        return status
    PyConfig_InitIsolatedConfig(&config)
    # It finds the same modules as the interpreter does, Python layers among them.
    config.isolated = False
    config.use_environment = config.user_site_directory = True
    config.buffered_stdio = False  # Nothing would flush it.
    status = PyConfig_SetBytesString(&config, &config.program_name, program)
    if not PyStatus_Exception(status):
        status = Py_InitializeFromConfig(&config)
    PyConfig_Clear(&config)
    return status


cdef int import_package(const char *folder, bint is_ours, char *error, size_t error_size) noexcept:
    global call
    try:
        if is_ours:
            give_back_interrupts()
        prefer_package(os.path.dirname(os.fsdecode(folder)))
        from hybridnet.capi.calls import call
    except BaseException as exception:
        message = f"Cannot import hybridnet in {sys.executable}: {exception!r}"
        return fail(message, error, error_size)
    return 0


cdef give_back_interrupts():
    """Whatever the configuration, the first import of `signal` takes Ctrl-C if nothing has it."""
    import signal

    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)


cdef prefer_package(package):
    """Another copy of hybridnet may not have the functions that this library was built with."""
    if "hybridnet" not in sys.modules:
        origin = getattr(importlib.util.find_spec("hybridnet"), "origin", None)
        if origin is None or not os.path.samefile(os.path.dirname(origin), package):
            sys.path.insert(0, os.path.dirname(package))


cdef keep_exit_handler_first():
    """The last to be registered runs first, and a new module may bring one, as HDF5 does."""
    global modules_seen
    if starter and len(sys.modules) > modules_seen:
        modules_seen = len(sys.modules)
        atexit(wait_for_threads)


cdef void wait_for_threads() noexcept nogil:
    """Data layers read ahead, and would crash in a library that has shut down under them."""
    # Not in a forked child, which has no such threads, nor in a signal handler amid Python code.
    if getpid() == starter and is_running() and not holds_gil():
        with gil:
            importlib.import_module("hybridnet.layers.prefetch").stop_prefetching()


cdef int fail(str message, char *error, size_t error_size) noexcept:
    # A long message is cut between characters.
    text = message.encode(errors="replace")[:error_size - 1].decode(errors="ignore").encode()
    snprintf(error, error_size, "%s", <const char *>text)
    return -1
