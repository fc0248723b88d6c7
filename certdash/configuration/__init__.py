"""Configuration as code: the settings of the pages, as YAML files."""
