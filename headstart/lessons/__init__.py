"""Lessons and calibrations: how they are made, kept, served and checked."""
