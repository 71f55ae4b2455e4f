"""Small made-up packages, for real uv to install."""

import zipfile


def wheel(folder, name, version, needs=(), tag="py3-none-any", files=None):
    folder.mkdir(parents=True, exist_ok=True)
    facts = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    about = {
        "METADATA": facts + "".join(f"Requires-Dist: {need}\n" for need in needs),
        "WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        "RECORD": "",
    }
    with zipfile.ZipFile(path := folder / f"{name}-{version}-{tag}.whl", "w") as archive:
        about = {f"{name}-{version}.dist-info/{file}": text for file, text in about.items()}
        for file, text in (about | (files or {})).items():
            archive.writestr(file, text)
    links = "".join(f'<a href="{own.name}">{own.name}</a>' for own in folder.glob("*.whl"))
    (folder / "index.html").write_text(links)
    return path
