package plan

// A toolchain is a folder that some programs need beyond their own. Only the
// parts named here are shown, so credentials beside them stay out of sight.
type toolchain struct {
	// programs lists names. The row counts only if one of them is on the caller's PATH.
	programs string
	// variable moves the folder, and is passed to the command.
	variable string
	// folder is the usual place, from home.
	folder string
	// read lists the parts to show read-only, and cache those to show copy-on-write.
	read, cache string
	// secret lists parts to hide even when another mount shows the whole folder.
	secret string
}

const (
	python = "python python3 uv"
	node   = "node"
	rust   = "cargo rustc"
	java   = "java"
)

var toolchains = []toolchain{
	{programs: python + " pyenv", variable: "PYENV_ROOT", folder: ".pyenv", read: "."},
	{programs: python, variable: "PYTHONUSERBASE", folder: ".local", read: "lib"},
	{programs: python, variable: "PIP_CACHE_DIR", folder: ".cache/pip", cache: "."},
	{programs: python, variable: "PIPX_HOME", folder: ".local/share/pipx", read: "venvs shared"},
	{programs: python, variable: "UV_PYTHON_INSTALL_DIR", folder: ".local/share/uv/python", read: "."},
	{programs: "uv", variable: "UV_CACHE_DIR", folder: ".cache/uv", cache: "."},
	{programs: "poetry", variable: "POETRY_CACHE_DIR", folder: ".cache/pypoetry", cache: "."},

	{programs: node, variable: "NVM_DIR", folder: ".nvm", read: "nvm.sh alias"},
	{programs: node, variable: "VOLTA_HOME", folder: ".volta", read: "bin tools"},
	{programs: node, variable: "npm_config_cache", folder: ".npm", cache: "_cacache _npx"},
	{programs: node, variable: "COREPACK_HOME", folder: ".cache/node/corepack", cache: "."},
	{programs: "pnpm", variable: "PNPM_HOME", folder: ".local/share/pnpm", cache: "."},
	{programs: "yarn", variable: "YARN_CACHE_FOLDER", folder: ".cache/yarn", cache: "."},
	{programs: "bun", variable: "BUN_INSTALL", folder: ".bun", cache: "install/cache"},
	{programs: node + " " + python, variable: "PLAYWRIGHT_BROWSERS_PATH", folder: ".cache/ms-playwright", read: "."},

	{programs: rust, variable: "RUSTUP_HOME", folder: ".rustup", read: "."},
	{programs: rust, variable: "CARGO_HOME", folder: ".cargo", read: "bin", cache: "registry git", secret: "credentials credentials.toml"},

	{programs: "go", variable: "GOPATH", folder: "go", cache: "pkg/mod"},
	{programs: "go", variable: "GOMODCACHE", cache: "."},
	{programs: "go", variable: "GOCACHE", folder: ".cache/go-build", cache: "."},
	{programs: "go", variable: "GOROOT", read: "."},

	{programs: java, variable: "JAVA_HOME", read: "."},
	{programs: java, folder: ".m2", cache: "repository wrapper"},
	{programs: java, variable: "GRADLE_USER_HOME", folder: ".gradle", cache: "caches wrapper"},

	{programs: "ruby rbenv", variable: "RBENV_ROOT", folder: ".rbenv", read: "bin libexec shims versions version rbenv.d"},
	{programs: "ruby", variable: "GEM_HOME", folder: ".gem", read: "bin ruby gems specifications extensions"},
	{programs: "asdf", variable: "ASDF_DATA_DIR", folder: ".asdf", read: "."},
	{programs: "asdf mise", folder: ".tool-versions", read: "."},
	{programs: "mise", variable: "MISE_DATA_DIR", folder: ".local/share/mise", read: "installs shims plugins"},
}

// A layout says what belongs to the programs in PREFIX/bin.
type layout struct {
	// marker is a file in PREFIX by which the layout is recognised; "." matches any.
	marker string
	read   string
	secret string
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
	{marker: ".", read: unixPrefix},
}

// toolchainVariables locate or pick a toolchain and have no folder to show.
var toolchainVariables = []string{
	"VIRTUAL_ENV", "CONDA_PREFIX", "CONDA_DEFAULT_ENV", "PYENV_VERSION", "RBENV_VERSION", "RUSTUP_TOOLCHAIN", "GOTOOLCHAIN", "ASDF_DIR",
}

// xdgFolders are the usual places that an XDG variable moves.
var xdgFolders = map[string]string{".cache/": "XDG_CACHE_HOME", ".local/share/": "XDG_DATA_HOME"}
