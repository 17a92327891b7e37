"""With fewer sources than channels, rows lie near a surface: `x = f(z) + noise`.

A surface gives each row its coordinates `z`, which a flow then unmixes.
"""
