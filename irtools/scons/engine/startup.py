"""Starts the session of a `scons` process."""

import atexit
import gc
import glob
import os
import sys

import SCons.Action
import SCons.SConsign
import SCons.Script

from irtools.diagnostics import Error
from irtools.scons.engine.error_reporting import report_error
from irtools.scons.engine.keep_going import patch_cycle_check
from irtools.scons.engine.scons_types import Environment
from irtools.scons.engine.session import Session

_SCONS_FAILURE_STATUS = 2


def is_dry_run() -> bool:
    return not SCons.Action.execute_actions or bool(SCons.Script.GetOption("question"))


def start_session(env: Environment) -> Session:
    """Make the changes that affect the whole project: the lock, `max_drift` and the cycle check."""
    session = Session.from_file_system(env.fs)
    session.get_shared(start_session, lambda: _configure_scons(env, session))
    return session


def _configure_scons(env: Environment, session: Session) -> None:
    SCons.Script.SetOption("max_drift", -1)
    patch_cycle_check()
    atexit.register(_finish_session, session)
    atexit.register(gc.freeze)  # or Python traverses the whole graph at exit, to free it
    if not is_dry_run():
        if not os.access(session.top_directory, os.W_OK):
            database = os.path.join(session.top_directory, SCons.SConsign.DB_Name or "")
            session.state_directory = os.path.dirname(database)
        session.acquire_lock()
    elif not glob.glob(".sconsign*", root_dir=session.top_directory):
        SCons.SConsign.DataBase.setdefault(env.fs.Top, {})  # or even a dry run creates the file


def _finish_session(session: Session) -> None:
    try:
        session.finish_build()
    except Error as error:
        report_error(session, error)
        sys.stderr.flush()
        os._exit(_SCONS_FAILURE_STATUS)  # an exit handler has no other way to set the status
