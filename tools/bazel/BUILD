exports_files(["install.sh", "pins.txt"])
