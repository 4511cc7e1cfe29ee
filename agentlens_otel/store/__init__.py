"""Everything that is kept. Each module owns its tables, over one `Database`."""
