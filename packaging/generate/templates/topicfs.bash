# bash completion for topicfs. What is neither a command nor a flag is a path.
_topicfs() {
	local word=${COMP_WORDS[COMP_CWORD]} choices=
	if ((COMP_CWORD == 1)); then
		choices='{{range .VisibleCommands}}{{.Name}} {{end}}--help --version'
	elif [[ $word == -* ]]; then
		case ${COMP_WORDS[1]} in
{{- range .VisibleCommands}}
		{{.Name}}) choices='{{range .VisibleFlags}}{{range spellings .}}{{.}} {{end}}{{end}}--help' ;;
{{- end}}
		esac
	fi
	mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}
complete -o default -F _topicfs topicfs
