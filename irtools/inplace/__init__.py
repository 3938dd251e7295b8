"""Fills the slots of a host by editing its textual IR, which an external compiler then compiles."""
