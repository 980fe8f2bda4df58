"""The density of a table. docs/tables.md explains it."""

from dbn.models.table.model import TableModel

__all__ = ["TableModel"]
