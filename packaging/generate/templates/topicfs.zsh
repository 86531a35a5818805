#compdef topicfs

if ((CURRENT == 2)); then
	local -a subcommands=(
{{- range .VisibleCommands}}
		'{{.Name}}:{{zsh .Usage}}'
{{- end}}
	)
	_describe command subcommands
	return
fi
shift words
((CURRENT--))
case $words[1] in
{{- range .VisibleCommands}}
{{.Name}})
	_arguments -S \
{{- range $flag := .VisibleFlags}}{{range spellings .}}
		'*{{.}}[{{zsh (usage $flag)}}]{{if takesValue $flag}}:value:_files{{end}}' \
{{- end}}{{end}}
		'*:path:_files'
	;;
{{- end}}
esac
