"""Utilities that know nothing of IR or builds."""
