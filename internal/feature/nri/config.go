package nri

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/containerd/nri/pkg/adaptation"
	validator "github.com/containerd/nri/plugins/default-validator"
)

// backgroundTimeout bounds the work that no caller's deadline does.
const backgroundTimeout = time.Minute

// Config holds the settings that the --nri flags describe. One that is empty takes its value from Defaults.
type Config struct {
	Socket, PluginDir, PluginConfigDir  string
	RegistrationTimeout, RequestTimeout time.Duration

	// Validate turns on NRI's default validator. So does each setting below.
	Validate                bool
	Reject, RequiredPlugins []string
	ToleranceAnnotation     string
}

// Defaults are NRI's, and so containerd's.
var Defaults = Config{
	Socket: adaptation.DefaultSocketPath, PluginDir: adaptation.DefaultPluginPath, PluginConfigDir: adaptation.DefaultPluginConfigPath,
	RegistrationTimeout: adaptation.DefaultPluginRegistrationTimeout, RequestTimeout: adaptation.DefaultPluginRequestTimeout,
}

// CheckRejections says whether New would take these as Config.Reject.
func CheckRejections(kinds []string) error {
	_, err := (&Config{Reject: kinds}).validator()
	return err
}

func (c *Config) validator() (*validator.DefaultValidatorConfig, error) {
	checks := &validator.DefaultValidatorConfig{
		Enable:          c.Validate || len(c.Reject) > 0 || len(c.RequiredPlugins) > 0 || c.ToleranceAnnotation != "",
		RequiredPlugins: c.RequiredPlugins, TolerateMissingAnnotation: c.ToleranceAnnotation,
	}
	rejections := map[string]*bool{
		"hooks": &checks.RejectOCIHookAdjustment, "namespaces": &checks.RejectNamespaceAdjustment, "sysctls": &checks.RejectSysctlAdjustment,
		"default-seccomp": &checks.RejectRuntimeDefaultSeccompAdjustment, "custom-seccomp": &checks.RejectCustomSeccompAdjustment,
		"unconfined-seccomp": &checks.RejectUnconfinedSeccompAdjustment,
	}
	for _, kind := range c.Reject {
		if rejections[kind] == nil {
			return nil, fmt.Errorf("--nri-reject: %q is not one of %q", kind, slices.Sorted(maps.Keys(rejections)))
		}
		*rejections[kind] = true
	}
	return checks, nil
}

// options also sets the library's timeouts, which hold for the whole process.
func (c *Config) options() ([]adaptation.Option, error) {
	checks, err := c.validator()
	if err != nil {
		return nil, err
	}
	if c.RegistrationTimeout < 0 || c.RequestTimeout < 0 {
		return nil, fmt.Errorf("NRI's timeouts are %v and %v, and can't be negative", c.RegistrationTimeout, c.RequestTimeout)
	}
	adaptation.SetPluginRegistrationTimeout(cmp.Or(c.RegistrationTimeout, Defaults.RegistrationTimeout))
	adaptation.SetPluginRequestTimeout(cmp.Or(c.RequestTimeout, Defaults.RequestTimeout))
	c.Socket = cmp.Or(c.Socket, Defaults.Socket)
	return []adaptation.Option{
		adaptation.WithSocketPath(c.Socket), adaptation.WithDefaultValidator(checks),
		adaptation.WithPluginPath(cmp.Or(c.PluginDir, Defaults.PluginDir)),
		adaptation.WithPluginConfigPath(cmp.Or(c.PluginConfigDir, Defaults.PluginConfigDir)),
	}, nil
}
