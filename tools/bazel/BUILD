exports_files([
    "exports.map",
    "install.sh",
    "pins.txt",
])
