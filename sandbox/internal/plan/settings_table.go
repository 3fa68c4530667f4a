package plan

// A tool is a program whose settings go into the jail. Each list is of words.
//
// Keys are in lower case, with - for _, and with dots between a section and its keys. In them, * stands for any
// text, and a ? at the end for any that has no dot.
// Left out on purpose are logins, proxies and certificates, which are the gateway's business, and
// the places of caches, which the table of toolchains decides.
type tool struct {
	// files are where it reads them. Of alternatives, split by |, the first whose variable is set counts.
	// ~/.config follows XDG_CONFIG_HOME, and PREFIX is the folder above each bin on PATH.
	files  string
	format format
	// keys go in, less the logins in their URLs.
	keys string
	// commands are keys whose value is a command line or flags. They go in unless that may hold a credential.
	commands string
	// variables and commandVariables are the same for the environment.
	variables, commandVariables string
}

const (
	npmKeys = `registry @*:registry replace-registry-host scope access tag tag-version-prefix save save-* ignore-scripts foreground-scripts
		audit audit-level fund engine-strict legacy-peer-deps strict-peer-deps legacy-bundling install-links install-strategy bin-links
		package-lock package-lock-only lockfile-version format-package-lock omit omit-lockfile-registry-resolved include before min-release-age
		offline prefer-offline prefer-online prefer-dedupe strict-ssl fetch-timeout maxsockets loglevel progress color unicode update-notifier yes
		init-* init.* git-tag-version sign-git-tag sign-git-commit commit-hooks message script-shell allow-git depth umask
		disturl *-mirror *-binary-host *-binary-site ` + pnpmKeys
	pnpmKeys = `auto-install-peers strict-peer-dependencies dedupe-peer-dependents resolution-mode node-linker hoist hoist-pattern
		public-hoist-pattern shamefully-hoist package-import-method verify-store-integrity side-effects-cache lockfile prefer-frozen-lockfile
		link-workspace-packages enable-pre-post-scripts shell-emulator minimum-release-age minimum-release-age-exclude strict-dep-builds
		only-built-dependencies manage-package-manager-versions package-manager-strict network-concurrency child-concurrency`
	pipKeys = `*.index-url *.extra-index-url *.index *.no-index *.find-links *.trusted-host *.timeout *.default-timeout *.pre *.user *.no-user
		*.require-virtualenv *.require-hashes *.only-binary *.no-binary *.prefer-binary *.no-deps *.no-build-isolation *.use-pep517 *.compile
		*.no-compile *.upgrade *.upgrade-strategy *.ignore-installed *.break-system-packages *.disable-pip-version-check *.no-cache-dir *.no-input
		*.no-color *.progress-bar *.quiet *.verbose *.format *.root-user-action *.no-warn-script-location *.use-feature *.uploaded-prior-to
		*.constraint`
	uvKeys = `index.name index.url index.default index.explicit index.format index-url extra-index-url no-index find-links index-strategy
		allow-insecure-host offline native-tls no-cache preview resolution prerelease fork-strategy exclude-newer exclude-newer-package.*
		link-mode compile-bytecode no-build no-build-package no-binary no-binary-package no-build-isolation no-sources required-version
		python-preference python-downloads *-install-mirror concurrent-* add-bounds pip.index-url pip.extra-index-url pip.no-index
		pip.find-links pip.index-strategy pip.system pip.break-system-packages pip.require-hashes pip.generate-hashes pip.only-binary
		pip.no-binary pip.no-build pip.strict pip.universal pip.exclude-newer pip.resolution pip.prerelease pip.link-mode`
	goKeys = `goproxy gonoproxy goprivate gosumdb gonosumdb goinsecure govcs gotoolchain go111module goexperiment godebug gofips140
		goos goarch goamd64 goarm goarm64 go386 cgo-enabled`
	goCommands = "goflags cc cxx ar pkg-config cgo-cflags cgo-cppflags cgo-cxxflags cgo-ldflags"
)

var tools = []tool{
	{
		files: `$NPM_CONFIG_USERCONFIG|$npm_config_userconfig|~/.npmrc ~/.config/pnpm/rc
			/etc/npmrc /usr/etc/npmrc /usr/local/etc/npmrc PREFIX/etc/npmrc`,
		format: lines, keys: npmKeys,
		variables: `npm-config-registry npm-config-@*:registry npm-config-ignore-scripts npm-config-legacy-peer-deps npm-config-engine-strict
			npm-config-save-exact npm-config-audit npm-config-fund npm-config-loglevel npm-config-offline npm-config-prefer-offline
			npm-config-update-notifier npm-config-before npm-config-min-release-age corepack-npm-registry corepack-enable-* node-env`,
	},
	{
		files: "~/.config/pnpm/config.yaml", format: yaml,
		keys: `registry registries.* ignorescripts saveexact saveprefix enginestrict autoinstallpeers strictpeerdependencies resolutionmode
			nodelinker shamefullyhoist packageimportmethod minimumreleaseage* strictdepbuilds trustpolicy offline preferoffline updatenotifier`,
	},
	{files: "~/.yarnrc", format: lines, keys: npmKeys + " disable-self-update-check network-timeout ignore-engines --*.ignore-* --*.frozen-lockfile --*.exact"},
	{
		files: "~/.yarnrc.yml", format: yaml,
		keys: `npmregistryserver npmpublishregistry npmscopes.*.npmregistryserver npmscopes.*.npmpublishregistry npmminimalagegate nodelinker nmmode
			pnpmode enablescripts enabletelemetry enableglobalcache enablemirror enablenetwork enablecolors enableimmutable* enablehardenedmode
			enablestrictssl unsafehttpwhitelist checksumbehavior compressionlevel defaultsemverrangeprefix httptimeout supportedarchitectures.*`,
		variables: "yarn-registry yarn-npm-registry-server yarn-enable-* yarn-node-linker",
	},
	{
		files: "~/.bunfig.toml $XDG_CONFIG_HOME/.bunfig.toml", format: tables,
		keys: `telemetry loglevel install.registry install.registry.url install.scopes.*.url install.scopes.? install.exact install.auto
			install.linker install.frozenlockfile install.ignorescripts install.minimumreleaseage* install.optional install.peer install.dev`,
	},
	{
		files:  "$PIP_CONFIG_FILE|~/.config/pip/pip.conf ~/.pip/pip.conf /etc/pip.conf /etc/xdg/pip/pip.conf PREFIX/pip.conf",
		format: sections, keys: pipKeys,
		variables: `pip-index-url pip-extra-index-url pip-no-index pip-find-links pip-trusted-host pip-require-virtualenv pip-require-hashes
			pip-only-binary pip-no-binary pip-prefer-binary pip-break-system-packages pip-disable-pip-version-check pip-no-cache-dir
			pip-default-timeout pip-root-user-action pythondontwritebytecode pythonunbuffered pythonutf8 pythonhashseed pythonwarnings`,
	},
	{
		files: "$UV_CONFIG_FILE|~/.config/uv/uv.toml /etc/uv/uv.toml /etc/xdg/uv/uv.toml", format: tables, keys: uvKeys,
		variables: `uv-index uv-default-index uv-index-url uv-extra-index-url uv-index-strategy uv-find-links uv-offline uv-frozen uv-locked
			uv-exclude-newer uv-resolution uv-prerelease uv-link-mode uv-compile-bytecode uv-python uv-python-preference uv-python-downloads
			uv-native-tls uv-no-config uv-no-sync uv-system-python`,
	},
	{
		files: "$POETRY_CONFIG_DIR/config.toml|~/.config/pypoetry/config.toml", format: tables,
		keys: `virtualenvs.create virtualenvs.in-project virtualenvs.prompt virtualenvs.use-poetry-python virtualenvs.options.* installer.parallel
			installer.max-workers installer.no-binary installer.only-binary installer.re-resolve solver.* repositories.*.url keyring.enabled`,
		variables: "poetry-virtualenvs-create poetry-virtualenvs-in-project",
	},
	{
		files: "~/.config/pdm/config.toml", format: tables,
		keys: "pypi.url pypi.*.url pypi.*verify-ssl pypi.*.type python.use-* venv.backend venv.in-project venv.with-pip strategy.* use-uv check-update",
	},
	{
		files: "$CONDARC|~/.condarc ~/.config/conda/condarc ~/.mambarc /etc/conda/.condarc /etc/conda/condarc PREFIX/.condarc", format: yaml,
		keys: `channels default-channels channel-alias channel-priority custom-channels.* custom-multichannels.* solver always-yes offline
			auto-activate* auto-update-conda changeps1 show-channel-urls pinned-packages create-default-packages`,
	},
	{
		files: "$CARGO_HOME/config.toml|~/.cargo/config.toml $CARGO_HOME/config|~/.cargo/config", format: tables,
		keys: `build.jobs build.target build.incremental profile.* term.* cargo-new.vcs resolver.* future-incompat-report.* net.offline
			net.git-fetch-with-cli http.timeout http.multiplexing http.check-revoke registry.default registries.*.index registries.*.protocol
			source.*.replace-with source.*.registry source.*.local-registry source.*.directory source.*.git source.*.branch source.*.tag
			source.*.rev patch.*.path patch.*.git patch.*.branch patch.*.tag patch.*.rev patch.*.version paths unstable.*
			env.rust-backtrace env.rust-log env.rust-min-stack env.rust-test-threads`,
		commands: "alias.* build.rustflags build.rustdocflags build.rustc-wrapper target.*.linker target.*.runner target.*.rustflags target.*.rustdocflags",
		variables: `cargo-build-jobs cargo-build-target cargo-incremental cargo-profile-* cargo-term-* cargo-net-offline cargo-net-git-fetch-with-cli
			cargo-registry-default cargo-registries-*-index cargo-registries-*-protocol rustup-dist-server rust-backtrace rust-log rust-test-threads`,
		commandVariables: "rustflags rustdocflags cargo-target-*-linker cargo-target-*-rustflags",
	},
	{files: "$GOENV|~/.config/go/env", format: lines, keys: goKeys, commands: goCommands, variables: goKeys, commandVariables: goCommands},
	{
		files: "~/.m2/settings.xml ~/.m2/toolchains.xml /etc/maven/settings.xml PREFIX/conf/settings.xml", format: elements,
		keys: `settings.offline settings.interactivemode settings.plugingroups.* settings.mirrors.* settings.activeprofiles.* *.profile.id
			*.profile.activation.* *.profile.repositories.* *.profile.pluginrepositories.* *.profile.properties.maven.compiler.*
			*.profile.properties.project.*encoding *.profile.properties.download* toolchains.toolchain.type toolchains.toolchain.provides.*
			toolchains.toolchain.configuration.jdkhome`,
		variables: "mvnw-repourl", commandVariables: "maven-opts",
	},
	{
		files: "$GRADLE_USER_HOME/gradle.properties|~/.gradle/gradle.properties", format: lines,
		keys: `org.gradle.caching org.gradle.configuration-cache* org.gradle.configureondemand org.gradle.console org.gradle.daemon*
			org.gradle.parallel org.gradle.priority org.gradle.workers.max org.gradle.warning.mode org.gradle.logging.* org.gradle.vfs.*
			org.gradle.java.home org.gradle.java.installations.* org.gradle.dependency.verification kotlin.incremental kotlin.code.style
			kotlin.compiler.execution.strategy android.useandroidx android.enablejetifier`,
		commands: "org.gradle.jvmargs kotlin.daemon.jvmargs", commandVariables: "gradle-opts",
	},
	{
		files: "~/.nuget/NuGet/NuGet.Config ~/.config/NuGet/NuGet.Config", format: elements,
		keys: `configuration.packagesources.* configuration.disabledpackagesources.* configuration.auditsources.* configuration.packagerestore.*
			configuration.packagesourcemapping.* configuration.config.clear configuration.config.add.dependencyversion
			configuration.config.add.defaultpushsource configuration.config.add.signaturevalidationmode`,
		variables: "dotnet-cli-telemetry-optout dotnet-nologo dotnet-roll-forward dotnet-system-globalization-invariant nuget-xmldoc-mode",
	},
	{
		files: "$BUNDLE_USER_CONFIG|~/.bundle/config", format: yaml,
		keys: `bundle-mirror--* bundle-jobs bundle-retry bundle-timeout bundle-path bundle-with bundle-without bundle-frozen bundle-deployment
			bundle-clean bundle-force-ruby-platform bundle-ignore-messages bundle-gem--test bundle-gem--ci bundle-gem--linter`,
		commands: "bundle-build--*", variables: "bundle-jobs bundle-with bundle-without bundle-frozen bundle-deployment",
	},
	{files: "~/.gemrc ~/.config/gem/gemrc /etc/gemrc", format: yaml, keys: ":sources :verbose :backtrace :update-sources", commands: "gem install update"},
	// gitconfig.go finds git's files.
	{variables: "git-author-name git-author-email git-committer-name git-committer-email email git-lfs-skip-smudge git-terminal-prompt"},
}

// gitTool has the keys of git and Git LFS.
var gitTool = tool{
	keys: `user.name user.email user.useconfigonly user.signingkey author.* committer.* init.* url.*.insteadof url.*.pushinsteadof safe.*
		core.autocrlf core.eol core.safecrlf core.whitespace core.filemode core.ignorecase core.symlinks core.quotepath core.abbrev
		core.commentchar core.commentstring core.compression core.bigfilethreshold core.precomposeunicode core.preloadindex core.untrackedcache
		core.logallrefupdates core.hookspath core.excludesfile core.attributesfile commit.* tag.* gpg.format gpg.mintrustlevel
		gpg.ssh.allowedsignersfile advice.* am.* apply.* blame.* branch.sort branch.autosetup* checkout.* clean.* clone.* color.* column.*
		diff.algorithm diff.color* diff.context diff.dirstat diff.ignoresubmodules diff.indentheuristic diff.interhunkcontext diff.*prefix
		diff.relative diff.rename* diff.submodule diff.suppressblankempty diff.tool diff.*wordregex diff.wserrorhighlight diff.*.binary
		diff.*.cachetextconv diff.*.xfuncname difftool.prompt feature.* fetch.* filter.*.required format.pretty format.signoff
		format.numbered format.subjectprefix format.coverletter gc.* grep.* help.autocorrect hook.*.event hook.*.enabled i18n.* index.*
		interactive.singlekey log.* maintenance.auto merge.autostash merge.conflictstyle merge.ff merge.log merge.*renam* merge.renormalize
		merge.stat merge.tool merge.verifysignatures merge.*.name merge.*.recursive mergetool.keepbackup mergetool.prompt notes.* pack.*
		pretty.* protocol.* pull.* push.autosetupremote push.default push.followtags push.gpgsign push.recursesubmodules push.useforceifincludes
		rebase.* receive.fsckobjects remote.pushdefault rerere.* revert.* stash.* status.* submodule.recurse submodule.fetchjobs transfer.*
		versionsort.* worktree.* http.version http.postbuffer http.lowspeed* lfs.url lfs.pushurl lfs.concurrenttransfers lfs.fetch*
		lfs.prune* lfs.*locksverify lfs.allowincompletepush lfs.skipdownloaderrors lfs.setlockablereadonly trailer.*.key trailer.*.where
		delta.navigate delta.dark delta.light delta.line-numbers delta.side-by-side delta.syntax-theme`,
	commands: "alias.* filter.*.clean filter.*.smudge filter.*.process merge.*.driver hook.*.command",
}

// gitViewers are commands that only show or edit text. An image is unlikely to have them.
const gitViewers = "core.editor core.pager sequence.editor pager.* interactive.difffilter diff.external diff.*.command diff.*.textconv difftool.*.cmd mergetool.*.cmd"
