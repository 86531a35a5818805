# fish completion for topicfs.
{{- range $command := .VisibleCommands}}
complete -c topicfs -f -n __fish_use_subcommand -a {{.Name}} -d '{{fish .Usage}}'
{{- range .VisibleFlags}}
complete -c topicfs -n '__fish_seen_subcommand_from {{$command.Name}}'
{{- range .Names}} {{if eq (len .) 1}}-s{{else}}-l{{end}} {{.}}{{end}}{{if takesValue .}} -r{{end}} -d '{{fish (usage .)}}'
{{- end}}
{{- end}}
