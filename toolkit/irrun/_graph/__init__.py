"""The graph that every format is read into. It knows no format, framework or compiler."""
