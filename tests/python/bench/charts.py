"""Charts in SVG: a row for each case, with a mark for each engine and peer."""

from html import escape

Rows = dict[str, dict[str, float]]

# Okabe and Ito's colours, which most people can tell apart.
OURS = ["#0072b2", "#56b4e9", "#009e73"]
PEERS = ["#999999", "#d55e00", "#e69f00", "#cc79a7", "#000000"]
LEFT, WIDTH, TOP, ROW, MOST = 200, 560, 64, 17, 1.1


def mark(x: float, y: float, colour: str, is_ours: bool) -> str:
    if is_ours:
        return f'<circle cx="{x:.0f}" cy="{y}" r="4.5" fill="{colour}" opacity=".85"/>'
    return f'<path d="M{x - 4:.0f} {y - 4}l8 8m0-8l-8 8" stroke="{colour}" stroke-width="2"/>'


def chart(title: str, rows: Rows, ours: list[str], peers: list[str]) -> str:
    """`rows` has each case's fractions of copy speed."""
    most = max(MOST, *(fraction for row in rows.values() for fraction in row.values()))
    bottom = TOP + ROW * len(rows)
    series = [*zip(peers, PEERS, strict=False), *reversed([*zip(ours, OURS, strict=False)])]
    shapes = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {LEFT + WIDTH + 20} {bottom + 40}"'
        ' font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        f'<text x="10" y="20" font-size="14" font-weight="bold">{escape(title)}</text>',
        f'<text x="{LEFT}" y="{bottom + 32}">fraction of copy speed</text>',
    ]
    x = 20
    for name, colour in reversed(series):
        label = f"restride {name}" if name in ours else name
        shapes.append(mark(x, 40, colour, name in ours))
        shapes.append(f'<text x="{x + 10}" y="44">{escape(label)}</text>')
        x += 30 + 6 * len(label)
    for tick in range(int(most * 4) + 1):
        x, colour = round(LEFT + WIDTH * tick / 4 / most), "#333" if tick == 4 else "#ccc"
        shapes.append(f'<path d="M{x} {TOP - 8}V{bottom}" stroke="{colour}"/>')
        shapes.append(f'<text x="{x}" y="{bottom + 14}" text-anchor="middle">{tick / 4:g}</text>')
    for at, (case, row) in enumerate(rows.items()):
        y = TOP + ROW * at
        shapes.append(f'<text x="{LEFT - 8}" y="{y + 4}" text-anchor="end">{escape(case)}</text>')
        shapes.append(f'<path d="M{LEFT} {y}h{WIDTH}" stroke="#eee"/>')
        for name, colour in series:
            if name in row:
                shapes.append(mark(LEFT + WIDTH * row[name] / most, y, colour, name in ours))
    return "\n".join([*shapes, "</svg>\n"])
