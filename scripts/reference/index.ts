import { commandsPage } from "./commands.ts";
import { limitsPage } from "./limits.ts";
import { optionsPage } from "./options.ts";

/** The pages of the reference that the code already knows, by path. */
export const generatedPages = (): Record<string, string> => ({
  "docs/reference/options.md": optionsPage(),
  "docs/reference/limits.md": limitsPage(),
  "docs/reference/commands.md": commandsPage(),
});
