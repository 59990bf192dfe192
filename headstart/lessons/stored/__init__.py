"""Where calibrations, lessons and their audits are kept."""
