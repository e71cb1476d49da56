"""Click logs on disk. `adbandit.files.log.ClickLog` reads them; `export` writes them."""
