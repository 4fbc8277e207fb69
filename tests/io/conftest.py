import pytest


@pytest.fixture
def save(tmp_path):
    """Write a DataFrame, or lines of text, to a file."""

    def write(content, name="export.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = "\n".join(content) + "\n" if isinstance(content, list) else content.to_csv(index=False)
        path.write_text(text, encoding="utf-8")
        return path

    return write
