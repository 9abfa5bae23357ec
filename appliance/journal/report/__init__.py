"""The printable report of a lot or a shift: `figures` reads the journal, `charts` draws, and `page` lays it out."""
