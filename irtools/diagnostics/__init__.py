"""Errors: how code raises them, and how users see them."""

from irtools.diagnostics.diagnostic import Diagnostic
from irtools.diagnostics.error import (
    FUNCTION,
    TARGET,
    Error,
    ErrorReport,
    InputLocation,
    Text,
    convert_os_errors,
    suggest_close_match,
)

__all__ = [
    "FUNCTION",
    "TARGET",
    "Diagnostic",
    "Error",
    "ErrorReport",
    "InputLocation",
    "Text",
    "convert_os_errors",
    "suggest_close_match",
]
