import { render } from "preact";
import { watchAim } from "./aim.ts";
import { App } from "./app.tsx";
import { keepToken } from "./token.ts";

keepToken();
watchAim();
render(<App />, document.body);
