#!/bin/sh
# Makes sure that Spark will find Java 17 or later. Usage: install-java.sh PREFIX
# A conda-forge build goes into PREFIX, where cvd looks first; that needs no root.
set -eu
prefix=$1

recent() {
    major=$("$1" -version 2>&1 | sed -n 's/.* version "\([0-9]*\).*/\1/p')
    [ "${major:-0}" -ge 17 ]
}

if recent "$prefix/lib/jvm/bin/java" || recent "${JAVA_HOME:+$JAVA_HOME/bin/}java"; then
    exit 0
fi
for manager in micromamba mamba conda; do
    if command -v "$manager" >/dev/null; then
        echo "Installing Java 17 into $prefix with $manager"
        exec "$manager" create --yes --quiet --prefix "$PWD/$prefix" \
            --override-channels --channel conda-forge openjdk=17
    fi
done
if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
    apt-get update -qq
    exec apt-get install -y -qq --no-install-recommends default-jre-headless
fi
cat >&2 <<'END'
Spark needs Java 17 or later, and none was found. Run one of these, then try again:
  sudo apt install default-jre-headless       (Debian 12 or Ubuntu 24.04, and later)
  sudo dnf install java-17-openjdk-headless   (RHEL, Rocky)
  brew install --cask temurin@17              (macOS)
END
exit 1
