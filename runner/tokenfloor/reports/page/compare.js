// Starts the page of `compare --html`.
import { showSideBySide } from "./side-by-side.js";

showSideBySide();
