"""A camera's GenICam features, and the calls of libaravis that reach them."""

import ctypes
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import POINTER, byref, c_char_p, c_double, c_int, c_int64, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

from appliance.errors import InputError
from appliance.io.cameras import pixel_formats

# The few calls of libaravis 0.8 that a camera needs, through ctypes, with GErrors raised as exceptions.

LIBRARY = "libaravis-0.8.so.0"
SignalHandler = ctypes.CFUNCTYPE(None, c_void_p, c_void_p)


class AravisError(Exception):
    """The camera refused a command, or did not answer."""


class _GError(ctypes.Structure):
    _fields_ = (("domain", c_uint), ("code", c_int), ("message", c_char_p))


_P, _ERROR = c_void_p, POINTER(POINTER(_GError))
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "arv_disable_interface": (None, c_char_p),
    "arv_gv_device_new": (_P, _P, _P, _ERROR),
    "arv_camera_new": (_P, c_char_p, _ERROR),
    "arv_camera_new_with_device": (_P, _P, _ERROR),
    "arv_camera_get_device": (_P, _P),
    "arv_camera_get_vendor_name": (c_char_p, _P, _ERROR),
    "arv_camera_get_model_name": (c_char_p, _P, _ERROR),
    "arv_camera_get_payload": (c_uint, _P, _ERROR),
    "arv_camera_is_feature_available": (c_int, _P, c_char_p, _ERROR),
    "arv_camera_dup_available_pixel_formats": (POINTER(c_int64), _P, POINTER(c_uint), _ERROR),
    "arv_camera_get_pixel_format": (c_uint, _P, _ERROR),
    "arv_camera_set_pixel_format": (None, _P, c_uint, _ERROR),
    "arv_camera_clear_triggers": (None, _P, _ERROR),
    "arv_camera_set_trigger": (None, _P, c_char_p, _ERROR),
    "arv_camera_software_trigger": (None, _P, _ERROR),
    "arv_camera_set_exposure_time": (None, _P, c_double, _ERROR),
    "arv_camera_get_exposure_time": (c_double, _P, _ERROR),
    "arv_camera_create_stream": (_P, _P, _P, _P, _ERROR),
    "arv_camera_start_acquisition": (None, _P, _ERROR),
    "arv_camera_stop_acquisition": (None, _P, _ERROR),
    "arv_device_get_feature": (_P, _P, c_char_p),
    "arv_gc_feature_node_get_actual_access_mode": (c_int, _P),
    "arv_gc_feature_node_get_value_as_string": (c_char_p, _P, _ERROR),
    "arv_gc_feature_node_set_value_from_string": (None, _P, c_char_p, _ERROR),
    "arv_gc_boolean_get_type": (c_size_t,),
    "arv_gc_command_get_type": (c_size_t,),
    "arv_gc_enumeration_get_type": (c_size_t,),
    "arv_gc_float_get_type": (c_size_t,),
    "arv_gc_integer_get_type": (c_size_t,),
    "arv_gc_command_execute": (None, _P, _ERROR),
    "arv_gc_float_get_min": (c_double, _P, _ERROR),
    "arv_gc_float_get_unit": (c_char_p, _P),
    "arv_gc_integer_get_min": (c_int64, _P, _ERROR),
    "arv_stream_push_buffer": (None, _P, _P),
    "arv_stream_timeout_pop_buffer": (_P, _P, c_uint64),
    "arv_buffer_new_allocate": (_P, c_size_t),
    "arv_buffer_get_status": (c_int, _P),
    "arv_buffer_get_frame_id": (c_uint64, _P),
    "arv_buffer_get_timestamp": (c_uint64, _P),
    "arv_buffer_get_system_timestamp": (c_uint64, _P),
    "arv_buffer_get_data": (_P, _P, POINTER(c_size_t)),
    "arv_buffer_get_image_pixel_format": (c_uint, _P),
    "arv_buffer_get_image_width": (c_int, _P),
    "arv_buffer_get_image_height": (c_int, _P),
    "arv_buffer_get_image_padding": (None, _P, POINTER(c_int), POINTER(c_int)),
    "g_free": (None, _P),
    "g_type_check_instance_is_a": (c_int, _P, c_size_t),
    "g_inet_address_new_from_string": (_P, c_char_p),
    "g_signal_connect_data": (ctypes.c_ulong, _P, c_char_p, SignalHandler, _P, _P, c_int),
    "g_object_set": (None, _P, c_char_p, c_int, _P),
    "g_object_unref": (None, _P),
    "g_error_free": (None, POINTER(_GError)),
}


class Aravis:
    """`aravis.arv_camera_get_payload(camera)`: the C functions, less their last argument where that is a GError."""

    def __init__(self) -> None:
        try:
            self._library = ctypes.CDLL(LIBRARY)
            for name, (result, *arguments) in _SIGNATURES.items():
                function = getattr(self._library, name)
                function.restype = result
                function.argtypes = arguments
        except (OSError, AttributeError) as error:
            raise InputError(
                f"a camera of type aravis needs Aravis 0.8.23 or a later 0.8 ({error}). "
                "On Debian: apt install libaravis-0.8-0"
            ) from None

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in _SIGNATURES:
            raise AttributeError(name)
        function = getattr(self._library, name)
        if _SIGNATURES[name][-1] is not _ERROR:
            return function

        def checked(*arguments: Any) -> Any:
            error = POINTER(_GError)()
            result = function(*arguments, byref(error))
            if error:
                message = error.contents.message.decode(errors="replace")
                self._library.g_error_free(error)
                raise AravisError(message)
            return result

        return checked


# A camera's GenICam features by name. Each one that is written is read back.
#
# A camera may refuse a value, round it, clamp it or ignore it, and only the first of these is an error on the wire.

ROUNDING = 0.05
"""How far a camera may round a decimal value, such as an exposure to whole sensor lines."""
WRITE_ONLY = 1
_TRUTHS = {"1": "true", "on": "true", "yes": "true", "0": "false", "off": "false", "no": "false"}


class SettingRefused(Exception):
    """The camera answers, and will not take a setting. The message names it and follows "the camera"."""


class Features:
    """Call it from one thread. A camera that does not answer raises AravisError."""

    def __init__(self, arv: Aravis, camera: int) -> None:
        self._arv = arv
        self._camera = camera
        self._device = arv.arv_camera_get_device(camera)

    def has(self, name: str) -> bool:
        return bool(self._arv.arv_camera_is_feature_available(self._camera, name.encode()))

    def get(self, name: str) -> str:
        return (self._arv.arv_gc_feature_node_get_value_as_string(self._node(name)) or b"").decode(errors="replace")

    def set(self, name: str, value: str) -> None:
        """A command is executed, whatever the value."""
        arv = self._arv
        node = self._node(name)
        with self._setting(f"{name} = {value}"):
            if self._is(node, arv.arv_gc_command_get_type()):
                arv.arv_gc_command_execute(node)
                return
            value = self._as_its_type(node, name, value)
            arv.arv_gc_feature_node_set_value_from_string(node, value.encode())
            if arv.arv_gc_feature_node_get_actual_access_mode(node) != WRITE_ONLY:
                self._expect(name, value)

    def set_trigger(self, source: str) -> None:
        arv = self._arv
        with self._setting(f"camera.trigger = {source}"):
            # Aravis begins by writing the frame-rate switch, which some cameras lock while a trigger is on.
            if self.has("TriggerSelector"):
                arv.arv_camera_clear_triggers(self._camera)
            else:
                self.set("TriggerMode", "Off")
            arv.arv_camera_set_trigger(self._camera, source.encode())
            self._expect("TriggerMode", "On")
            self._expect("TriggerSource", source)

    def set_exposure(self, exposure_us: float) -> None:
        with self._setting(f"exposure_us = {exposure_us:g}"):
            self._arv.arv_camera_set_exposure_time(self._camera, exposure_us)
            taken = self._arv.arv_camera_get_exposure_time(self._camera)
        if not math.isclose(taken, exposure_us, rel_tol=ROUNDING):
            raise SettingRefused(f"took exposure_us = {exposure_us:g} as {taken:g}")

    def set_gain(self, gain_db: float) -> None:
        """The units of GainRaw differ from one sensor to the next. Only its least value is known to be no gain."""
        for name in filter(self.has, ("Gain", "GainAbs")):
            node = self._node(name)
            if self._is_decimal(node) and (self._arv.arv_gc_float_get_unit(node) or b"dB").lower() == b"db":
                self.set(name, f"{gain_db:g}")
                return
        own = next(filter(self.has, ("Gain", "GainAbs", "GainRaw")), "its gain")
        if gain_db or own != "GainRaw":
            raise SettingRefused(f"has no gain in dB for camera.gain_db (set {own} under camera.features instead)")
        node = self._node(own)
        least = self._arv.arv_gc_float_get_min if self._is_decimal(node) else self._arv.arv_gc_integer_get_min
        self.set(own, str(least(node)))

    def choose_pixel_format(self) -> None:
        arv = self._arv
        count = ctypes.c_uint()
        offered = arv.arv_camera_dup_available_pixel_formats(self._camera, ctypes.byref(count))
        code = pixel_formats.smallest(offered[: count.value] if offered else [])
        arv.g_free(offered)
        if code is not None:
            with self._setting(f"PixelFormat = {pixel_formats.FORMATS[code].name}"):
                arv.arv_camera_set_pixel_format(self._camera, code)
                if arv.arv_camera_get_pixel_format(self._camera) != code:
                    raise AravisError(f"it stays at {self.get('PixelFormat')}")

    def require_known_pixel_format(self) -> None:
        if self._arv.arv_camera_get_pixel_format(self._camera) not in pixel_formats.FORMATS:
            raise SettingRefused(f"has PixelFormat = {self.get('PixelFormat')}, not {pixel_formats.SUPPORTED}")

    @contextmanager
    def _setting(self, what: str) -> Iterator[None]:
        try:
            yield
        except AravisError as error:
            self._arv.arv_camera_get_payload(self._camera)  # If this fails too, the link is at fault.
            raise SettingRefused(f"refused {what} ({error})") from None

    def _node(self, name: str) -> int:
        node: int | None = self._arv.arv_device_get_feature(self._device, name.encode())
        if not node:
            raise SettingRefused(f"has no feature {name}")
        return node

    def _is(self, node: int, kind: int) -> bool:
        return bool(self._arv.g_type_check_instance_is_a(node, kind))

    def _is_decimal(self, node: int) -> bool:
        return self._is(node, self._arv.arv_gc_float_get_type())

    def _as_its_type(self, node: int, name: str, value: str) -> str:
        """Aravis would take a word for the number 0, and 010 for 8."""
        arv = self._arv
        if self._is(node, arv.arv_gc_boolean_get_type()):
            return _TRUTHS.get(value.lower(), value.lower())
        whole = self._is(node, arv.arv_gc_integer_get_type()) and not self._is(node, arv.arv_gc_enumeration_get_type())
        try:
            if whole:
                return str(int(value, 16 if value.lower().startswith("0x") else 10))
            return str(float(value)) if self._is_decimal(node) else value
        except ValueError:
            raise SettingRefused(f"takes a {'whole ' * whole}number for {name}, not {value}") from None

    def _expect(self, name: str, value: str) -> None:
        taken = self.get(name)
        rounded = self._is_decimal(self._node(name)) and math.isclose(float(taken), float(value), rel_tol=ROUNDING)
        if taken != value and not rounded:
            raise SettingRefused(f"took {name} = {value} as {taken}")
