package cli

import (
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print the version of this binary",
		Example: "  berth version -o json",
		Args:    noArguments,
		RunE: func(*cobra.Command, []string) error {
			platform := runtime.GOOS + "/" + runtime.GOARCH
			if a.structured() {
				return a.printData(map[string]string{"version": version(), "go": runtime.Version(), "platform": platform})
			}
			a.printf("berth %s, %s, %s", version(), runtime.Version(), platform)
			return nil
		},
	}
}
