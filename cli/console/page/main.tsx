import { render } from "preact";
import { watchAim } from "./aim.ts";
import { App } from "./app.tsx";

watchAim();
render(<App />, document.body);
