# Steps that install a driver, for install.sh here and in ../testcontainers. Each fills $dir from the sources in the directory $name.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/klamm
[ "$(uname)" != Darwin ] || cache=$HOME/Library/Caches/klamm

# once NAME STEP FILE... runs STEP to fill $dir, unless that was done for these files.
once() {
	prefix=$1 step=$2
	shift 2
	dir=$cache/$prefix-$(cat "$@" | cksum | cut -d' ' -f1)
	[ ! -e "$dir/done" ] || return 0
	rm -rf "$dir"
	mkdir -p "$dir"
	"$step" >&2
	touch "$dir/done"
}

python_packages() {
	python3 -m venv "$dir"
	"$dir/bin/pip" install --quiet --disable-pip-version-check --requirement "$name/requirements.txt"
}

node_packages() {
	cp "$name/package.json" "$dir"
	npm install --prefix "$dir" --loglevel error --no-audit --no-fund --ignore-scripts
}

maven_jars() {
	mvn --batch-mode --quiet --file "$name/pom.xml" dependency:copy-dependencies -DoutputDirectory="$dir"
}

# The classes go into a jar because the JVM shares class data only from jars.
java_classes() {
	ln -s "$jars" "$dir/jars"
	set -- "$name"/*.java
	[ -e "$1" ] || return 0
	jdk=${JAVA_HOME:+$JAVA_HOME/bin/}
	"${jdk}javac" --release 17 -proc:none -XDignore.symbol.file -nowarn -cp "$jars/*" -d "$dir/classes" "$@"
	"${jdk}jar" --create --file "$dir/driver.jar" -C "$dir/classes" . -C "$name" .
}
