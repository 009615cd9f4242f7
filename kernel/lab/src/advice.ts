/** kale-rs words its advice for a terminal. This rewords it with the panel's own controls. */

import type { Engine } from "./documents";

/** Replaces the kale-rs commands that a message recommends. Any text may be passed. */
export function withoutCommands(message: string): string {
  return message
    .replace(/\brun (?=`kale-rs (init|doctor)\b)/g, "use ")
    .replace(/`kale-rs (init|doctor)\b[^`]*`/g, "“Set up”")
    .replace(/`kale-rs run --resume`/g, "“Resume”")
    .replace(/`kale-rs logs --follow [^`]*`/g, "opening the notebook again");
}

/** Also replaces flags, so the message must be kale-rs's own. Later lines may quote a log. */
export function withoutFlags(message: string, titleOf: (engine: Engine) => string): string {
  const setting = (flag: string) => `\`${flag.replaceAll("-", "_")}\``;
  const [first = "", ...others] = withoutCommands(message).split("\n");
  const reworded = first
    .replace(/, KALE_\w+ or --[\w-]+|; see --parallel-trials/g, "")
    .replace(/check KUBECONFIG and .*/, "start Jupyter with a kubeconfig, or set `context`")
    .replace(/`--on (\w+)`/g, (_, engine: string) => `the ${titleOf(engine)} engine`)
    .replace(/`--sweep (\w+)=…` once, with each value once/, "each value of `$1` once")
    .replace(/add `--([\w-]+) ([^`]+)`/g, (_, flag: string, to) => `set ${setting(flag)} to ${to}`)
    .replace(/`--([\w-]+) ([^`]+)`/g, (_, flag: string, to) => `${setting(flag)} set to ${to}`)
    .replace(/--experiment-name/g, "another experiment")
    .replace(/--storage-class/g, "“Storage class”")
    // Code, such as a kubectl command, keeps its flags.
    .replace(/`[^`]*`| --([a-z][\w-]*)( \w+:\/\/[\w/]+)?/g, (code, flag?: string, to?: string) =>
      !flag ? code : to ? ` ${setting(flag)} set to${to}` : ` the setting ${setting(flag)}`,
    );
  return [reworded, ...others].join("\n");
}
