package plan

// A toolchain is a folder that some programs need beyond their own. Only the
// parts named here are shown, so credentials beside them stay out of sight.
type toolchain struct {
	// programs lists names. The row counts only if one of them is on the caller's PATH, or if it has none.
	programs string
	// variable moves the folder, and is passed to the command.
	variable string
	// folder is the usual place, from home.
	folder string
	// read lists the parts to show read-only, and cache those to show copy-on-write.
	read, cache string
	// secret lists parts to hide even when another mount shows the whole folder.
	secret string
	// pins lists the files by which the folders above a project pick a version.
	pins string
	// prepare does what a row cannot say. It may be nil.
	prepare func(pl *planner, folder string)
}

const (
	python  = "python python3 uv"
	node    = "node"
	rust    = "cargo rustc"
	java    = "java"
	cc      = "cc c++ clang"
	dotnet  = "dotnet"
	ruby    = "ruby"
	php     = "php"
	haskell = "ghc cabal stack"
	beam    = "erl elixir"
	dart    = "dart flutter"
	// envParts are those of rbenv, and of the managers that are modelled on it.
	envParts = "bin libexec shims versions version plugins"
)

var toolchains = []toolchain{
	// Python
	{programs: python + " pyenv", variable: "PYENV_ROOT", folder: ".pyenv", read: ".", pins: ".python-version"},
	{programs: python, variable: "PYTHONUSERBASE", folder: ".local", read: "lib"},
	{programs: python, variable: "PIP_CACHE_DIR", folder: ".cache/pip", cache: "."},
	{programs: python, variable: "PIPX_HOME", folder: ".local/share/pipx", read: "venvs shared"},
	{programs: python, variable: "UV_PYTHON_INSTALL_DIR", folder: ".local/share/uv/python", read: "."},
	{programs: "uv", variable: "UV_CACHE_DIR", folder: ".cache/uv", cache: ".", pins: ".python-version"},
	{programs: "uv", folder: ".config/uv", read: ".python-version"},
	{programs: "poetry", variable: "POETRY_CACHE_DIR", folder: ".cache/pypoetry", cache: "."},
	{programs: "pipenv", variable: "WORKON_HOME", folder: ".local/share/virtualenvs", read: "."},
	{programs: "pipenv", variable: "PIPENV_CACHE_DIR", folder: ".cache/pipenv", cache: "."},
	{programs: "pdm", variable: "PDM_CACHE_DIR", folder: ".cache/pdm", cache: "."},
	{programs: "hatch", variable: "HATCH_DATA_DIR", folder: ".local/share/hatch", read: "pythons", cache: "env"},
	{programs: "pixi", variable: "PIXI_HOME", folder: ".pixi", read: "bin envs"},
	{programs: "pixi", variable: "RATTLER_CACHE_DIR", folder: ".cache/rattler/cache", cache: "pkgs uv-cache"},
	{programs: "pre-commit", variable: "PRE_COMMIT_HOME", folder: ".cache/pre-commit", cache: "."},

	// JavaScript and TypeScript
	{programs: node, variable: "NVM_DIR", folder: ".nvm", read: "nvm.sh alias", pins: ".nvmrc"},
	{programs: "fnm", variable: "FNM_DIR", folder: ".local/share/fnm", read: "node-versions aliases", pins: ".nvmrc .node-version"},
	{programs: "nodenv", variable: "NODENV_ROOT", folder: ".nodenv", read: envParts + " nodenv.d", pins: ".node-version"},
	{programs: node, variable: "VOLTA_HOME", folder: ".volta", read: "bin tools"},
	{programs: node, variable: "npm_config_cache", folder: ".npm", cache: "_cacache _npx"},
	{programs: node, variable: "COREPACK_HOME", folder: ".cache/node/corepack", cache: "."},
	{programs: node, folder: ".cache/node-gyp", cache: "."},
	// The folder is read-only where it is on PATH, and the store then needs a mount of its own.
	{programs: "pnpm", variable: "PNPM_HOME", folder: ".local/share/pnpm", cache: ". store", prepare: (*planner).pinPnpmStore},
	{programs: "pnpm", folder: ".cache/pnpm", cache: "."},
	{programs: "yarn", variable: "YARN_CACHE_FOLDER", folder: ".cache/yarn", cache: "."},
	{programs: "yarn", variable: "YARN_GLOBAL_FOLDER", folder: ".yarn/berry", cache: "cache metadata index"},
	{programs: "bun", variable: "BUN_INSTALL", folder: ".bun", cache: "install/cache"},
	{programs: "deno", variable: "DENO_DIR", folder: ".cache/deno", cache: "remote deps npm gen", secret: "location_data"},
	{programs: node + " " + python, variable: "PLAYWRIGHT_BROWSERS_PATH", folder: ".cache/ms-playwright", read: "."},
	{programs: node, variable: "PUPPETEER_CACHE_DIR", folder: ".cache/puppeteer", read: "."},
	{programs: node, variable: "CYPRESS_CACHE_FOLDER", folder: ".cache/Cypress", cache: "."},

	// Rust
	{programs: rust, variable: "RUSTUP_HOME", folder: ".rustup", read: ".", pins: "rust-toolchain rust-toolchain.toml"},
	{programs: rust, variable: "CARGO_HOME", folder: ".cargo", read: "bin", cache: "registry git", secret: "credentials credentials.toml"},
	{programs: "sccache", variable: "SCCACHE_DIR", folder: ".cache/sccache", cache: "."},

	// Go
	{programs: "go", variable: "GOPATH", folder: "go", cache: "pkg/mod"},
	{programs: "go", variable: "GOMODCACHE", cache: "."},
	{programs: "go", variable: "GOCACHE", folder: ".cache/go-build", cache: "."},
	{programs: "go", variable: "GOROOT", read: "."},
	{programs: "goenv", variable: "GOENV_ROOT", folder: ".goenv", read: envParts, pins: ".go-version"},
	{programs: "golangci-lint", variable: "GOLANGCI_LINT_CACHE", folder: ".cache/golangci-lint", cache: "."},

	// Java, Kotlin, Scala and Clojure
	{programs: java, variable: "JAVA_HOME", read: "."},
	{programs: java, variable: "SDKMAN_DIR", folder: ".sdkman", read: "candidates"},
	{programs: "jenv", variable: "JENV_ROOT", folder: ".jenv", read: envParts, pins: ".java-version"},
	{programs: java, folder: ".jdks", read: "."},
	{programs: java, folder: ".m2", cache: "repository wrapper", secret: "settings-security.xml"},
	{programs: java, variable: "GRADLE_USER_HOME", folder: ".gradle", cache: "caches wrapper jdks"},
	{programs: java, variable: "ANDROID_HOME", folder: "Android/Sdk", read: "."},
	{programs: java, variable: "KONAN_DATA_DIR", folder: ".konan", cache: "."},
	{programs: java, folder: ".ivy2", cache: "cache local", secret: ".credentials"},
	{programs: java, folder: ".sbt", cache: "boot launchers", secret: ".credentials"},
	{programs: java, variable: "COURSIER_CACHE", folder: ".cache/coursier/v1", cache: "."},
	{programs: "lein", variable: "LEIN_HOME", folder: ".lein", read: "self-installs", secret: "credentials.clj credentials.clj.gpg"},
	{programs: "clojure", variable: "GITLIBS", folder: ".gitlibs", cache: "libs"},

	// C# and F#. A built program needs the runtime, and no tool.
	{variable: "DOTNET_ROOT", read: "dotnet host shared sdk sdk-manifests packs templates metadata"},
	{programs: dotnet, folder: ".dotnet", read: "tools", secret: "corefx", pins: "global.json"},
	{programs: dotnet, variable: "NUGET_PACKAGES", folder: ".nuget/packages", cache: "."},
	{programs: dotnet, variable: "NUGET_HTTP_CACHE_PATH", folder: ".local/share/NuGet/http-cache", cache: "."},
	{programs: "pwsh", folder: ".local/share/powershell", read: "Modules"},

	// C, C++ and Zig
	{programs: "ccache", variable: "CCACHE_DIR", folder: ".cache/ccache", cache: ".", secret: "ccache.conf"},
	{programs: "ccache", folder: ".ccache", cache: ".", secret: "ccache.conf"},
	{programs: "conan", variable: "CONAN_HOME", folder: ".conan2", read: "profiles", cache: "p", secret: "credentials.json source_credentials.json .conan.db"},
	{programs: cc, variable: "VCPKG_ROOT", cache: "."},
	{programs: cc, variable: "VCPKG_DEFAULT_BINARY_CACHE", folder: ".cache/vcpkg/archives", cache: "."},
	{programs: "bazel bazelisk", variable: "BAZELISK_HOME", folder: ".cache/bazelisk", cache: "."},
	{programs: "zig", variable: "ZIG_GLOBAL_CACHE_DIR", folder: ".cache/zig", cache: "."},

	// Ruby
	{programs: ruby + " rbenv", variable: "RBENV_ROOT", folder: ".rbenv", read: "bin libexec shims versions version rbenv.d", pins: ".ruby-version"},
	{programs: ruby, variable: "rvm_path", folder: ".rvm", read: "rubies gems"},
	{programs: ruby, variable: "GEM_HOME", folder: ".gem", read: "bin ruby gems specifications extensions", secret: "credentials"},
	{programs: ruby, folder: ".local/share/gem", read: "ruby", secret: "credentials"},
	{programs: ruby, variable: "BUNDLE_USER_CACHE", folder: ".bundle/cache", cache: "compact_index"},

	// PHP. Composer's clones may have a token in their addresses.
	{programs: php, variable: "COMPOSER_HOME", folder: ".config/composer", read: "vendor", secret: "auth.json"},
	{programs: php, folder: ".composer", read: "vendor", cache: "cache/files cache/repo", secret: "auth.json"},
	{programs: php, variable: "COMPOSER_CACHE_DIR", folder: ".cache/composer", cache: "files repo"},
	{programs: "phpenv", variable: "PHPENV_ROOT", folder: ".phpenv", read: envParts, pins: ".php-version"},

	// Swift and Dart
	{programs: "swift", variable: "SWIFTLY_HOME_DIR", folder: ".local/share/swiftly", read: "bin toolchains config.json", pins: ".swift-version"},
	{programs: "swift", folder: ".cache/org.swift.swiftpm", cache: "."},
	{programs: dart, variable: "PUB_CACHE", folder: ".pub-cache", read: "bin global_packages", cache: "hosted hosted-hashes git", secret: "credentials.json"},

	// R and Julia
	{programs: "R", variable: "R_LIBS_USER", read: "."},
	{programs: "R", folder: "R", read: "x86_64-pc-linux-gnu-library aarch64-unknown-linux-gnu-library"},
	{programs: "R", variable: "RENV_PATHS_ROOT", folder: ".cache/R/renv", cache: "."},
	{programs: "julia", variable: "JULIA_DEPOT_PATH", folder: ".julia", cache: "juliaup packages artifacts compiled registries environments", secret: "servers"},

	// Perl and Lua
	{programs: "perl", variable: "PERL_LOCAL_LIB_ROOT", folder: "perl5", read: "bin lib"},
	{programs: "perl", variable: "PERLBREW_ROOT", folder: "perl5/perlbrew", read: "bin perls"},
	{programs: "plenv", variable: "PLENV_ROOT", folder: ".plenv", read: envParts, pins: ".perl-version"},
	{programs: "lua luajit luarocks", folder: ".luarocks", read: "bin lib share", secret: "upload_config.lua"},

	// Haskell and OCaml
	{programs: haskell, folder: ".ghcup", read: "bin ghc hls"},
	{programs: haskell, variable: "CABAL_DIR", folder: ".cabal", cache: "packages store"},
	{programs: haskell, folder: ".cache/cabal", cache: "packages"},
	{programs: haskell, folder: ".local/state/cabal", cache: "store"},
	{programs: "stack", variable: "STACK_ROOT", folder: ".stack", cache: "programs pantry snapshots setup-exe-cache", secret: "upload"},
	{programs: "opam", variable: "OPAMROOT", folder: ".opam", read: ".", secret: "repo/repos-config log"},
	{programs: "dune", variable: "DUNE_CACHE_ROOT", folder: ".cache/dune", cache: "."},

	// Elixir and Erlang
	{programs: beam, variable: "MIX_HOME", folder: ".mix", read: "archives elixir escripts"},
	{programs: beam, variable: "HEX_HOME", folder: ".hex", cache: "packages", secret: "hex.config"},
	{programs: beam, variable: "REBAR_CACHE_DIR", folder: ".cache/rebar3", cache: "."},

	// Terraform
	{programs: "terraform tofu", variable: "TF_PLUGIN_CACHE_DIR", cache: "."},
	{programs: "terraform tofu", folder: ".terraform.d", read: "plugins", secret: "credentials.tfrc.json"},
	{programs: "tfenv", variable: "TFENV_CONFIG_DIR", folder: ".tfenv", read: envParts + " lib", pins: ".terraform-version"},

	// Managers of many languages
	{programs: "asdf", variable: "ASDF_DATA_DIR", folder: ".asdf", read: ".", pins: ".tool-versions"},
	{programs: "asdf mise", folder: ".tool-versions", read: "."},
	{programs: "mise", variable: "MISE_DATA_DIR", folder: ".local/share/mise", read: "installs shims plugins", pins: ".tool-versions", prepare: (*planner).addMiseSettings},
	{programs: "mise", variable: "MISE_STATE_DIR", folder: ".local/state/mise", cache: "trusted-configs"},
}

// A layout says what belongs to the programs in PREFIX/bin.
type layout struct {
	// marker is a file in PREFIX by which the layout is recognised; "." matches any.
	marker      string
	read, cache string
	secret      string
}

const unixPrefix = "bin lib lib64 libexec include share"

// layouts are tried in order.
var layouts = []layout{
	{marker: "pyvenv.cfg", read: unixPrefix + " pyvenv.cfg"},
	{marker: "conda-meta", read: ".", secret: ".condarc condarc condarc.d .mambarc conda-meta/state pkgs/urls pkgs/urls.txt"},
	{marker: "pkg/tool", read: "."},                             // Go
	{marker: "lib/modules", read: unixPrefix + " conf release"}, // a JDK
	{marker: "bin/m2.conf", read: unixPrefix + " boot conf"},    // Maven
	{marker: "Cellar", read: unixPrefix + " Cellar opt"},        // Homebrew
	{marker: "packages/flutter", read: ".", cache: "bin/cache"},
	{marker: ".", read: unixPrefix},
}

// toolchainVariables locate or pick a toolchain and have no folder to show.
var toolchainVariables = append([]string{
	"VIRTUAL_ENV", "CONDA_PREFIX", "CONDA_DEFAULT_ENV", "PYENV_VERSION", "RBENV_VERSION", "RUSTUP_TOOLCHAIN", "GOTOOLCHAIN", "ASDF_DIR",
	"NODENV_VERSION", "GOENV_VERSION", "JENV_VERSION", "PLENV_VERSION", "PHPENV_VERSION", "JULIAUP_CHANNEL", "JULIA_PROJECT", "OPAMSWITCH", "OPAM_SWITCH_PREFIX",
	"MISE_ENV", "MISE_TRUSTED_CONFIG_PATHS", "DOTNET_ROLL_FORWARD", "DOTNET_CLI_TELEMETRY_OPTOUT", "DOTNET_NOLOGO", "ANDROID_SDK_ROOT", "LUA_PATH", "LUA_CPATH",
}, searchVariables...)

// searchVariables list folders of libraries. They are passed, but show nothing: such a folder is often another project, with its secrets.
var searchVariables = []string{
	"PYTHONPATH", "NODE_PATH", "CLASSPATH", "PERL5LIB", "RUBYLIB", "GEM_PATH", "R_LIBS", "CAML_LD_LIBRARY_PATH",
	"CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "LD_LIBRARY_PATH", "PKG_CONFIG_PATH", "CMAKE_PREFIX_PATH",
}

// xdgFolders are the usual places that an XDG variable moves.
var xdgFolders = []struct{ usual, variable string }{
	{".cache/", "XDG_CACHE_HOME"}, {".config/", "XDG_CONFIG_HOME"}, {".local/share/", "XDG_DATA_HOME"}, {".local/state/", "XDG_STATE_HOME"},
}
