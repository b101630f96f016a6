"""Read a drawing back."""

import xml.etree.ElementTree as ET

SVG = "{http://www.w3.org/2000/svg}"


def groups(svg, *classes):
    return [g for g in ET.fromstring(svg).iter(f"{SVG}g") if set(classes) <= set(g.get("class").split())]


def lines(group):
    return [text.text for text in group.iter(f"{SVG}text")]


def texts(svg, *classes):
    return [lines(group) for group in groups(svg, *classes)]
